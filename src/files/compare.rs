//! Leaves out the copies that would change nothing.

use std::io::Read;
use std::sync::Arc;

use super::crew::{self, Watch, Worker};
use super::error::{Doing, Result, reread};
use super::tree::{Child, Entry, Found, Part, Tree};
use crate::fs::{self, File, Kind};

pub(super) fn keep_what_is_equal(tree: &mut Tree, watch: &mut Watch) -> Result<()> {
    let (mut children, mut pairs) = (Vec::new(), Vec::new());
    let mut unseen: Vec<&mut Child> = tree.0.values_mut().collect();
    while let Some(child) = unseen.pop() {
        match (child.was.clone().filter(|_| !child.left), &child.now) {
            (Some(was), Some(Entry::Link(link))) if was.metadata.kind == Kind::Symlink => {
                if fs::read_link(&was.path).doing("read", &was.path)? == *link {
                    child.now = Some(Entry::Old(was));
                }
            }
            (Some(was), Some(Entry::File(file))) => {
                if let [Part::Disk(source)] = &file.parts[..]
                    && was.metadata.kind == Kind::File
                    && was.metadata.len == source.metadata.len
                    && Some(was.metadata.mode) == file.mode
                {
                    pairs.push([source.clone(), was]);
                    children.push(child);
                }
            }
            _ => {
                if let Some(Entry::Folder(folder)) = &mut child.now {
                    unseen.extend(folder.children.values_mut());
                }
            }
        }
    }
    let total = pairs.iter().map(|[source, _]| source.metadata.len).sum();
    let equal = crew::run(pairs, crew::for_reading(), watch, total, are_equal)?;
    for (child, _) in children.into_iter().zip(equal).filter(|(_, equal)| *equal) {
        child.now = child.was.clone().map(Entry::Old);
    }
    Ok(())
}

fn are_equal([source, target]: [Arc<Found>; 2], worker: &mut Worker) -> Result<bool> {
    let mut left = source.metadata.len;
    let mut source_file = reread(File::open_plain(&source.path), &source.path)?;
    let mut target_file = match File::open_plain(&target.path) {
        // What cannot be read can still be replaced.
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => return Ok(false),
        other => reread(other, &target.path)?,
    };
    while left > 0 {
        let count = left.min(crew::BUFFER as u64 / 2) as usize;
        let (ours, theirs) = worker.buffer(2 * count).split_at_mut(count);
        reread(source_file.read_exact(ours), &source.path)?;
        reread(target_file.read_exact(theirs), &target.path)?;
        if ours != theirs {
            return worker.advance(left).map(|()| false);
        }
        left -= count as u64;
        worker.advance(count as u64)?;
    }
    Ok(true)
}
