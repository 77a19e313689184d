//! Lets a test kill or freeze this process at a named step.
//!
//! With `GREBE_FAULT_DIR` set, each step looks there for a file of its name that says `kill` or
//! `stop`. Several processes may share the folder: the one that renames the file takes the fault.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs, process};

use grebe_base::Env;
use nix::sys::signal::{Signal, raise};

pub fn system_env() -> Env {
    let folder = env::var_os("GREBE_FAULT_DIR").filter(|folder| !folder.is_empty());
    let Some(folder) = folder.map(PathBuf::from) else {
        return Env::system();
    };
    tracing::warn!("taking faults from {}", folder.display());
    Env::system().with_fault_hook(Arc::new(move |point| take_fault(&folder, point)))
}

fn take_fault(folder: &Path, point: &str) {
    let armed = folder.join(point);
    // A file that is still being written says neither, and stays for the next time.
    let signal = match fs::read_to_string(&armed).as_deref().map(str::trim) {
        Ok("kill") => Signal::SIGKILL,
        Ok("stop") => Signal::SIGSTOP,
        _ => return,
    };
    let fired = folder.join(format!("{point}.fired.{}", process::id()));
    if fs::rename(armed, fired).is_ok() {
        tracing::warn!("taking {signal} at {point}");
        if let Err(cause) = raise(signal) {
            tracing::error!("cannot raise {signal}: {cause}");
        }
    }
}
