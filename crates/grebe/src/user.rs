//! `grebe user`.

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use clap::builder::BoolishValueParser;
use grebe_base::{Env, Right};
use grebe_server::{User, Users, parse_right};
use nix::sys::termios::{LocalFlags, SetArg, tcgetattr, tcsetattr};
use tempfile::NamedTempFile;

use crate::failure::{Result, invalid, note};

#[derive(clap::Args)]
pub struct UserArgs {
    name: String,
    /// none, read, write or admin; each includes those before it, and GRANT adds to it
    #[arg(long, env = "GREBE_RIGHT", value_parser = parse_right)]
    right: Right,
    /// The file of users, which is created if missing; an earlier entry of this name is replaced
    #[arg(long, env = "GREBE_USERS", value_name = "FILE")]
    users: PathBuf,
    /// Make a token and print it, in place of reading a password from standard input
    #[arg(long, env = "GREBE_NEW_TOKEN", value_parser = BoolishValueParser::new())]
    new_token: bool,
}

pub fn run(args: UserArgs) -> Result<()> {
    let (name, right, env) = (&args.name, args.right, Env::system());
    if args.new_token {
        let (user, token) = User::with_new_token(name, right, &env)?;
        store(&user, &args.users)?;
        writeln!(io::stdout(), "{token}")?;
    } else {
        let user = User::with_password(name, right, &read_password()?, &env)?;
        store(&user, &args.users)?;
    }
    note(format_args!(
        "{name} has the {right} right; SIGHUP tells a running server"
    ));
    Ok(())
}

fn read_password() -> Result<String> {
    let input = io::stdin();
    let read_line = || Ok(io::stdin().lines().next().transpose()?.unwrap_or_default());
    if !input.is_terminal() {
        return read_line();
    }
    let usual = tcgetattr(&input).map_err(io::Error::from)?;
    let mut quiet = usual.clone();
    quiet.local_flags.remove(LocalFlags::ECHO);
    quiet.local_flags.insert(LocalFlags::ECHONL);
    tcsetattr(&input, SetArg::TCSAFLUSH, &quiet).map_err(io::Error::from)?;
    let [first, second] = ["Password: ", "Again: "].map(|prompt| {
        write!(io::stderr(), "{prompt}")?;
        read_line()
    });
    tcsetattr(&input, SetArg::TCSANOW, &usual).map_err(io::Error::from)?;
    match (first?, second?) {
        (first, second) if first == second => Ok(first),
        _ => Err(invalid("the passwords differ").into()),
    }
}

/// Replaces the file whole, so that a server never reads half of it.
fn store(user: &User, path: &Path) -> Result<()> {
    let failed = |cause: io::Error| invalid(format!("{}: {cause}", path.display()));
    let mut lines = String::new();
    if path.exists() {
        // A mistaken path must not damage some other file.
        Users::load(path)?;
        let text = fs::read_to_string(path).map_err(failed)?;
        let is_theirs = |line: &&str| line.split_whitespace().next() == Some(&*user.name);
        let all = text.trim_start_matches('\u{feff}').lines();
        lines.extend(all.filter(|it| !is_theirs(it)).flat_map(|it| [it, "\n"]));
    }
    let replace = || {
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        // Only its owner can read a new temporary file.
        let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        writeln!(draft, "{lines}{user}")?;
        if let Ok(before) = fs::metadata(&path) {
            use std::os::unix::fs::{MetadataExt, fchown};
            fchown(draft.as_file(), Some(before.uid()), Some(before.gid()))?;
            draft.as_file().set_permissions(before.permissions())?;
        }
        draft.as_file().sync_all()?;
        draft.persist(path).map(drop).map_err(io::Error::from)
    };
    Ok(replace().map_err(failed)?)
}
