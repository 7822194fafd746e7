//! Reads files, and remembers what it looked at so that a change can be noticed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::mistakes;
use super::text::{Decoded, decode_text};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// Every file and glob that a build consulted, as it was then. A missing file counts too.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inputs {
    files: BTreeMap<PathBuf, Option<Fingerprint>>,
    globs: BTreeMap<(PathBuf, String), Vec<PathBuf>>,
    /// A read failed for lack of descriptors or memory, which says nothing about the file.
    pub lacks_resources: bool,
}

impl Inputs {
    pub fn read_text(&mut self, path: &Path) -> io::Result<String> {
        // Fingerprinted first: a write during the read then shows as a change.
        self.files.entry(path.to_owned()).or_insert_with(|| Fingerprint::of(path));
        // Opening a pipe would block the reload forever.
        let explained = |error| mistakes::in_path(path).map_or(error, io::Error::other);
        if !fs::metadata(path).map_err(explained)?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut bytes = Vec::new();
        let is_out_of_resources =
            |error: &io::Error| matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM));
        let file = File::open(path).inspect_err(|error| self.lacks_resources |= is_out_of_resources(error))?;
        file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(io::Error::other("it is larger than 16 MiB"));
        }
        match decode_text(&bytes) {
            Decoded { text, is_malformed: false, .. } => Ok(text.into_owned()),
            _ => Err(io::Error::other("it is not UTF-8 text; save it as UTF-8")),
        }
    }

    /// With an error that names the file.
    pub fn read_named(&mut self, path: &Path) -> Result<String, String> {
        self.read_text(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
    }

    /// The files under `folder` that match, sorted.
    pub fn expand(&mut self, folder: &Path, pattern: &str) -> Result<Vec<PathBuf>, String> {
        let matches = expand(folder, pattern);
        self.globs.insert((folder.to_owned(), pattern.to_owned()), matches.clone().unwrap_or_default());
        matches
    }

    /// The same files and globs as they are now.
    #[must_use]
    pub fn refreshed(&self) -> Self {
        let globs = self.globs.keys().map(|key| (key.clone(), expand(&key.0, &key.1).unwrap_or_default()));
        let mut now = Self { globs: globs.collect(), ..Self::default() };
        // A file that has just begun to match is fingerprinted too, to tell when it is fully written.
        let paths = self.files.keys().chain(now.globs.values().flatten());
        now.files = paths.map(|path| (path.clone(), Fingerprint::of(path))).collect();
        now
    }

    /// Whether anything that was consulted differs in `now`.
    pub fn differs_from(&self, now: &Self) -> bool {
        self.globs != now.globs || self.files.iter().any(|(path, fingerprint)| now.files.get(path) != Some(fingerprint))
    }

    /// The folders to watch: replacing a file by rename or symlink is an event of its folder.
    pub fn folders(&self) -> BTreeSet<PathBuf> {
        let patterns: Vec<_> = self.globs.keys().map(|(folder, pattern)| folder.join(pattern)).collect();
        let paths = self.files.keys().chain(&patterns).filter_map(|path| std::path::absolute(path).ok());
        paths.filter_map(|path| path.ancestors().skip(1).find(|it| it.is_dir()).map(Path::to_owned)).collect()
    }
}

fn expand(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>, String> {
    let pattern = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
    // Hidden files are editors' swap files and Kubernetes' `..data` folders.
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let matches = glob::glob_with(&pattern.to_string_lossy(), options).map_err(|error| error.msg.to_owned())?;
    let mut files = matches.collect::<Result<Vec<_>, _>>().map_err(|error| error.to_string())?;
    files.retain(|path| path.is_file());
    Ok(files)
}

/// Changes whenever the file that a path leads to is written, replaced or made unreadable.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Fingerprint {
    inode: (u64, u64),
    size: u64,
    changed: (i64, i64),
}

impl Fingerprint {
    fn of(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        Some(Self { inode: (file.dev(), file.ino()), size: file.size(), changed: (file.ctime(), file.ctime_nsec()) })
    }
}
