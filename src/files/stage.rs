//! Writes all that is new into its slots, and makes it durable.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use super::changes::Content;
use super::crew::{self, Watch, Worker};
use super::error::{Doing, FileError, Result, reread};
use super::name::parent;
use super::plan::{OWNER, Plan};
use super::tree::{Found, NewFile, Part};
use crate::error::catch;
use crate::fs::{self, Access, File, Link};

const SET_ID: u32 = 0o6000;

/// A large change goes quicker with this many threads, each of which writes so many files before it
/// syncs them: neighbours then share the writes of their folder and their inodes.
const WIDE: (usize, usize) = (32, 3);

/// That keeps 128 files open, so one change at a time does it, and only where 1,024 may be.
static WIDE_IN_USE: AtomicBool = AtomicBool::new(false);

struct Wide;

impl Wide {
    fn take(files: usize) -> Option<Self> {
        let pays = files >= 8 * WIDE.0 * WIDE.1 && fs::most_open_files() >= 1024;
        (pays && !WIDE_IN_USE.swap(true, Ordering::Relaxed)).then(|| Self)
    }
}

impl Drop for Wide {
    fn drop(&mut self) {
        WIDE_IN_USE.store(false, Ordering::Relaxed);
    }
}

#[derive(Clone, Default)]
pub(super) struct Recipe {
    /// Parents come before their children.
    pub folders: Vec<(Staged, Option<u32>)>,
    pub links: Vec<(Staged, Link)>,
    pub files: Vec<(Staged, NewFile)>,
}

#[derive(Clone)]
pub(super) struct Staged {
    pub at: PathBuf,
    /// Where it will stand, which is the name for messages.
    pub path: PathBuf,
}

/// An entry is private until it has the permissions that are meant for it.
fn access(mode: Option<u32>) -> Access {
    mode.map_or(Access::Default, |_| Access::Owner)
}

pub(super) fn stage(plan: &Plan, recipe: Recipe, watch: &mut Watch) -> Result<()> {
    let Recipe {
        folders,
        links,
        files,
    } = recipe;
    let mut touched = BTreeSet::new();
    for (path, mode) in plan
        .modes
        .iter()
        .filter_map(|folder| folder.before.as_ref())
    {
        // Even if that changes nothing, it shows early whether the folder is ours.
        fs::set_dir_mode(path, mode | OWNER).doing("set the permissions of", path)?;
        // Otherwise a power loss could leave a slot in a folder from which it cannot be deleted.
        fs::sync_dir(path).doing("sync", path)?;
    }
    for (Staged { at, path }, mode) in &folders {
        let made = fs::create_dir(at, access(*mode));
        made.and_then(|()| mode.map_or(Ok(()), |mode| fs::set_dir_mode(at, mode | OWNER)))
            .doing("create", path)?;
        touched.extend([at.clone(), parent(at).into()]);
    }
    for (Staged { at, path }, link) in &links {
        fs::symlink(link, at).doing("create", path)?;
        touched.insert(parent(at).into());
    }
    touched.extend(files.iter().map(|(staged, _)| parent(&staged.at).into()));
    let total = files
        .iter()
        .flat_map(|(_, file)| &file.parts)
        .map(len)
        .sum();
    let wide = Wide::take(files.len());
    let (threads, together) = wide.as_ref().map_or((crew::FOR_SYNCING, 1), |_| WIDE);
    let mut files = files.into_iter().peekable();
    let few = || {
        files
            .peek()
            .is_some()
            .then(|| files.by_ref().take(together).collect())
    };
    crew::run(
        std::iter::from_fn(few).collect(),
        threads,
        watch,
        total,
        write_few,
    )?;
    crew::each(touched, |folder| {
        fs::sync_dir(&folder).doing("sync", &folder)
    })
}

fn len(part: &Part) -> u64 {
    match part {
        Part::Disk(found) => found.metadata.len,
        Part::Given(content) => content.bytes.as_ref().map_or(0, |bytes| bytes.len() as u64),
    }
}

fn write_few(few: Vec<(Staged, NewFile)>, worker: &mut Worker) -> Result<()> {
    let files = few.iter().map(|(staged, new)| write(staged, new, worker));
    let files = files.collect::<Result<Vec<_>>>()?;
    for (file, (Staged { path, .. }, _)) in files.iter().zip(&few) {
        file.sync_all().doing("sync", path)?;
    }
    Ok(())
}

fn write(Staged { at, path }: &Staged, new: &NewFile, worker: &mut Worker) -> Result<File> {
    let mut file = File::create_new(at, access(new.mode)).doing("create", path)?;
    for part in &new.parts {
        match part {
            Part::Disk(source) => copy(source, &mut file, path, worker)?,
            Part::Given(content) => {
                Output {
                    file: &mut file,
                    path,
                    worker,
                    failure: None,
                }
                .fill(content)?;
            }
        }
    }
    set_permissions(&file, new).doing("set the permissions of", path)?;
    file.start_sync();
    Ok(file)
}

fn copy(source: &Found, file: &mut File, path: &Path, worker: &mut Worker) -> Result<()> {
    let mut reader = reread(File::open_plain(&source.path), &source.path)?;
    // Reading stops soon after the planned length, even if the source never stops growing.
    let mut copied = 0;
    while copied <= source.metadata.len {
        let buffer = worker.buffer(source.metadata.len.clamp(1, crew::BUFFER as u64) as usize);
        let count = reader.read(buffer).doing("read", &source.path)?;
        if count == 0 {
            break;
        }
        file.write_all(&buffer[..count]).doing("write", path)?;
        copied += count as u64;
        worker.advance(count as u64)?;
    }
    let now = reader.metadata().doing("inspect", &source.path)?;
    if now != source.metadata || copied != now.len {
        return Err(FileError::Changed {
            path: source.path.clone(),
        });
    }
    Ok(())
}

fn set_permissions(file: &File, new: &NewFile) -> io::Result<()> {
    let Some(mut mode) = new.mode else {
        return Ok(());
    };
    let mut made = file.metadata()?;
    if let Some((user, group)) = new.owner.filter(|owner| *owner != made.owner) {
        // Only root may give a file away. Others keep the group if they are in it.
        let _ = file
            .set_owner(Some(user), group)
            .or_else(|_| file.set_owner(None, group));
        made = file.metadata()?;
    }
    if new.mode_from.is_some_and(|owner| owner != made.owner) {
        mode &= !SET_ID;
    }
    if made.mode == mode {
        return Ok(());
    }
    file.set_mode(mode)
}

/// A staged file as the user's content sees it.
struct Output<'a, 'b> {
    file: &'a mut File,
    path: &'a Path,
    worker: &'a mut Worker<'b>,
    /// Kept here so that it counts even if the user's closure ignores it.
    failure: Option<FileError>,
}

impl Output<'_, '_> {
    fn fill(mut self, content: &Content) -> Result<()> {
        let path = self.path.into();
        let writer = content
            .writer
            .as_ref()
            .and_then(|writer| writer.lock().take());
        let result = match (&content.bytes, writer) {
            (Some(bytes), _) => self.write_all(bytes).map_err(Into::into),
            (None, Some(writer)) => catch(|| {
                let mut buffered = BufWriter::with_capacity(crew::BUFFER, &mut self);
                writer(&mut buffered)?;
                Ok(buffered.flush()?)
            })
            .unwrap_or_else(|panic| Err(panic.into())),
            (None, None) => return Err(FileError::ContentLost { path }),
        };
        match self.failure {
            Some(failure) => Err(failure),
            None => result.map_err(|error| FileError::Content { path, error }),
        }
    }
}

impl Write for Output<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(crew::BUFFER)];
        let written = self.file.write_all(bytes).doing("write", self.path);
        match written.and_then(|()| self.worker.advance(bytes.len() as u64)) {
            Ok(()) => Ok(bytes.len()),
            Err(error) => Err(io::Error::other(
                self.failure.get_or_insert(error).to_string(),
            )),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
