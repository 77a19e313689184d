//! Many trials at once, each in a runtime of its own. They spend much of their time in the engine's
//! pauses between retries, and whatever a crashed node left running ends with its trial.

use std::thread;

const AT_ONCE: u64 = 16;

pub fn run_alone<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        // By default the engine's tasks take 61 steps for each of `work`'s, and seldom meet it.
        .event_interval(1)
        .build();
    runtime.unwrap().block_on(work)
}

/// Runs `trial` for steps 0, 1, 2 and on, until it returns false, and gives that step. A panic
/// shows `name` and the step as the name of its thread.
pub fn at_every_step(name: &str, trial: impl AsyncFn(u64) -> bool + Sync) -> u64 {
    let trial = &trial;
    let mut first = 0;
    loop {
        let went_on: Vec<bool> = thread::scope(|scope| {
            let start = |step| {
                let thread = thread::Builder::new().name(format!("{name} at step {step}"));
                thread
                    .spawn_scoped(scope, move || run_alone(trial(step)))
                    .unwrap()
            };
            let threads: Vec<_> = (first..first + AT_ONCE).map(start).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap())
                .collect()
        });
        if let Some(at) = went_on.iter().position(|went_on| !went_on) {
            println!("{name}: {} steps", first + at as u64);
            return first + at as u64;
        }
        first += AT_ONCE;
    }
}
