//! Changing files without trampling what another session, or the user, has done to them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read as _, Seek};
use std::time::Duration;

use super::{Workspace, at};
use crate::sandbox::Place;
use crate::tools::lookalikes;
use crate::tools::text_file::{MAX_TEXT_BYTES, TextFile};
use crate::{BoxError, ToolContext};

/// A change on a blocking thread cannot be aborted, so whoever cancels it waits for it.
pub(in crate::tools) const CHANGE_GRACE: Duration = Duration::from_secs(30);

const HAS_CHANGED: &str = "this file has changed since you read it, so nothing was written; read it again, and make your change to what it holds now";

const REDACTED: &str = "[redacted]";
const HOLDS_KEY: &str = "this file holds a key, which you were shown as [redacted], and that word would replace it, so nothing was written; use edit on the other parts";

pub(in crate::tools) enum Change {
    Write(Vec<u8>),
    Remove,
    /// To the place of this index, so that the file keeps its mode.
    Move(usize),
}

/// Why the file at this index among the paths cannot be changed.
pub(in crate::tools) struct PlanError {
    pub(in crate::tools) index: usize,
    pub(in crate::tools) cause: BoxError,
}

impl Workspace {
    /// Replaces a file with what `content` makes of the place.
    pub(in crate::tools) async fn change(
        &self,
        cx: &ToolContext,
        path: String,
        content: impl FnOnce(&dyn Place) -> Result<Vec<u8>, BoxError> + Send + 'static,
    ) -> Result<(), BoxError> {
        self.change_all(cx, vec![path], move |places| {
            let content = content(places[0].as_ref()).map_err(|cause| PlanError { index: 0, cause })?;
            Ok(vec![Change::Write(content)])
        })
        .await
    }

    /// Makes the changes that `plan` gives, one for each path. It makes none if any file is no longer as the session
    /// last saw it.
    pub(in crate::tools) async fn change_all(
        &self,
        cx: &ToolContext,
        paths: Vec<String>,
        plan: impl FnOnce(&[Box<dyn Place>]) -> Result<Vec<Change>, PlanError> + Send + 'static,
    ) -> Result<(), BoxError> {
        let (caller, is_local) = (cx.clone(), self.sandbox.is_local());
        self.apart(cx, move |locate| {
            let places =
                paths.iter().map(|path| locate(path).map_err(at(path))).collect::<Result<Vec<_>, _>>()?;
            let named = || places.iter().map(Box::as_ref).zip(&paths);
            // Each once and in order, or a change could wait for itself or for its mirror image.
            let folders: BTreeMap<_, _> =
                places.iter().map(|place| (place.path().parent().filter(|_| is_local), place)).collect();
            let _alone = folders.values().map(|place| place.lock_folder()).collect::<Result<Vec<_>, _>>()?;
            for (index, (place, path)) in named().enumerate() {
                if places[..index].iter().any(|earlier| earlier.path() == place.path()) {
                    return Err(at(path)("this file is named twice, so nothing was written"));
                }
                admit(place, &caller).map_err(at(path))?;
            }
            let changes = plan(&places).map_err(|PlanError { index, cause }| {
                lookalikes::explain_path(locate, &paths[index], cause)
            })?;
            for ((place, path), change) in named().zip(&changes) {
                lookalikes::refuse_twin(locate, path)?;
                if matches!(change, Change::Write(content) if would_lose_key(place, content, &caller)) {
                    return Err(at(path)(HOLDS_KEY));
                }
            }
            for (index, ((place, path), change)) in named().zip(&changes).enumerate() {
                let changed = match change {
                    Change::Write(content) => place.replace(content),
                    Change::Remove => place.remove(),
                    Change::Move(to) => place.rename(places[*to].path()),
                };
                let done = if index > 0 {
                    format!("; {} had been changed", paths[..index].join(", "))
                } else {
                    String::new()
                };
                changed.map_err(|error| at(path)(format!("{error}{done}")))?;
                match change {
                    Change::Write(content) if content.len() as u64 <= MAX_TEXT_BYTES => {
                        caller.remember(memo(place), digest(content))
                    }
                    _ => caller.remember(memo(place), ""),
                }
            }
            Ok(())
        })
        .await
    }
}

fn admit(place: &dyn Place, cx: &ToolContext) -> Result<(), BoxError> {
    if place.is_read_only() {
        return Err("this file is read-only for agents".into());
    }
    match cx.recall(&memo(place)).filter(|seen| !seen.is_empty()) {
        Some(seen)
            if let Ok(file) = place.open()
                && stamp(&file)? != seen =>
        {
            Err(HAS_CHANGED.into())
        }
        _ => Ok(()),
    }
}

fn would_lose_key(place: &dyn Place, content: &[u8], cx: &ToolContext) -> bool {
    let marks = |text: &str| text.matches(REDACTED).count();
    let new = marks(&crate::text::decode(content).text);
    new > 0
        && TextFile::read(place).is_ok_and(|old| new > marks(&old.text) && cx.redacted(&old.text) != old.text)
}

/// Has the session remember the file as it is now.
pub(in crate::tools) fn note_as_seen(place: &dyn Place, file: &File, cx: &ToolContext) -> io::Result<()> {
    stamp(file).map(|stamp| cx.remember(memo(place), stamp))
}

fn memo(place: &dyn Place) -> String {
    format!("file {}", place.path().display())
}

/// A digest of the content. A file that is too large to edit is known by its length and its time instead.
fn stamp(mut file: &File) -> io::Result<String> {
    let metadata = file.metadata()?;
    if metadata.len() > MAX_TEXT_BYTES {
        // A copy from another host is new each time, and has no name.
        let is_copy = std::os::unix::fs::MetadataExt::nlink(&metadata) == 0;
        return Ok(format!("{} {:?}", metadata.len(), metadata.modified().ok().filter(|_| !is_copy)));
    }
    let mut hasher = sha1_smol::Sha1::new();
    let mut content = BufReader::with_capacity(64 << 10, file.take(MAX_TEXT_BYTES));
    while let chunk = content.fill_buf()?
        && !chunk.is_empty()
    {
        hasher.update(chunk);
        let length = chunk.len();
        content.consume(length);
    }
    file.rewind()?;
    Ok(hasher.hexdigest())
}

fn digest(content: &[u8]) -> String {
    sha1_smol::Sha1::from(content).hexdigest()
}
