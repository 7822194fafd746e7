//! `legation backup` and `legation restore`.

use std::path::PathBuf;

use clap::Args;

use super::{ConfigFile, Errors, counted, terminal};
use crate::config::{self, Inputs, StateSettings};
use crate::store::{self, Migration, Restored};

#[derive(Args)]
pub struct Options {
    /// The copy
    #[arg(value_name = "FILE")]
    copy: PathBuf,
    #[command(flatten)]
    file: ConfigFile,
}

pub fn backup(Options { copy, file }: Options) -> Result<(), Errors> {
    let state = config::load_state(&file.config)?;
    store::back_up(in_file(&state)?, &copy).map_err(|why| format!("cannot make the backup: {why}"))?;
    let note =
        format!("Copied the state to {}. It holds callers' webhook credentials, so keep it private.", copy.display());
    Ok(terminal::say(&note)?)
}

pub fn restore(Options { copy, file }: Options) -> Result<(), Errors> {
    let config = config::load(&file.config, None, &mut Inputs::default())?;
    let restored = store::restore(in_file(&config.state)?, &copy, &Migration::new(&config));
    let Restored { set_aside, later_tasks, revoked } =
        restored.map_err(|why| format!("nothing was restored: {why}"))?;
    let notes = [
        Some(match &later_tasks {
            Ok(_) => "Restored, with the present pairings, stops, quotas and owners of contexts.".into(),
            Err(why) => format!("Restored. Every pairing is revoked, since the present state cannot be read: {why}."),
        }),
        (revoked > 0).then(|| format!("That revokes {} of the copy.", counted(revoked, "pairing"))),
        later_tasks.ok().filter(|count| *count > 0).map(|count| {
            format!("The copy lacks {}, which no owner, history or stop can reach now.", counted(count, "later task"))
        }),
        set_aside.map(|path| format!("The state that was there is now {}.", path.display())),
    ];
    Ok(notes.iter().flatten().try_for_each(|note| terminal::say(note))?)
}

fn in_file(state: &StateSettings) -> Result<&StateSettings, String> {
    let advice = "this state is in Redis, which makes its own copies, as with `redis-cli --rdb FILE`";
    state.redis.is_none().then_some(state).ok_or_else(|| advice.into())
}
