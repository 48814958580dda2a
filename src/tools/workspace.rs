use std::io::{self, Read as _, Seek, Write as _};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cap_std::fs::{Dir, File};
use tokio::sync::Semaphore;

use crate::{BoxError, NotStarted, ToolContext};

/// A change on a blocking thread cannot be aborted, so whoever cancels it waits for it.
pub(super) const CHANGE_GRACE: Duration = Duration::from_secs(30);

/// So that a wide lane, or a slow disk, leaves threads for the store.
const MAX_THREADS: usize = 32;

/// A larger file is told from its earlier self by its length and its time, and not by its content.
const MAX_HASHED_BYTES: u64 = 32 << 20;
const HAS_CHANGED: &str = "this file has changed since you read it, so nothing was written; read it again, and make your change to what it holds now";

const REDACTED: &str = "[redacted]";
const HOLDS_KEY: &str = "this file holds a key, which you were shown as [redacted], and that word would replace it, so nothing was written; use edit on the other parts";

/// The folder that tools work in. File tools reach nothing outside it, through symbolic links either.
#[derive(Clone, Debug)]
pub struct Workspace {
    root: PathBuf,
    hidden: Arc<Vec<PathBuf>>,
    read_only: Vec<PathBuf>,
    read_only_names: Vec<String>,
    threads: Arc<Semaphore>,
}

/// A path that has been checked, with the folder that confines it.
pub(super) struct Place {
    /// Opening through this cannot leave the workspace, even if a link changes after the check.
    folder: Dir,
    relative: PathBuf,
    pub(super) absolute: PathBuf,
}

impl Workspace {
    /// The name of the [setting](crate::Spawn::setting) that gives a tree a folder of its own.
    pub const SETTING: &str = "workspace";

    /// The folder of every session that has no [`SETTING`](Self::SETTING).
    pub fn new(root: impl Into<PathBuf>) -> Self {
        let threads = Arc::new(Semaphore::new(MAX_THREADS));
        Self {
            root: root.into(),
            threads,
            hidden: Arc::default(),
            read_only: Vec::new(),
            read_only_names: Vec::new(),
        }
    }

    /// Keeps file tools from reading or changing this file or folder.
    pub fn hide(mut self, path: impl AsRef<Path>) -> Self {
        Arc::make_mut(&mut self.hidden).push(resolved_or_as_given(path.as_ref()));
        self
    }

    /// Keeps file tools from creating or changing this file or folder.
    pub fn read_only(mut self, path: impl AsRef<Path>) -> Self {
        self.read_only.push(resolved_or_as_given(path.as_ref()));
        self
    }

    /// Keeps file tools from creating or changing a file or folder of this name, wherever it is.
    pub fn read_only_name(mut self, name: impl Into<String>) -> Self {
        self.read_only_names.push(name.into());
        self
    }

    /// Runs `job` off the async threads. Its errors are given the path, as the model wrote it.
    pub(super) async fn visit<T: Send + 'static>(
        &self,
        cx: &ToolContext,
        path: String,
        job: impl FnOnce(Place) -> Result<T, BoxError> + Send + 'static,
    ) -> Result<T, BoxError> {
        let root = cx.session().settings.get(Self::SETTING).map_or_else(|| self.root.clone(), PathBuf::from);
        let hidden = Arc::clone(&self.hidden);
        let thread = tokio::select! {
            biased;
            thread = Arc::clone(&self.threads).acquire_owned() => thread?,
            () = cx.cancelled() => return Err(NotStarted.into()),
        };
        let visit = move || {
            let _held = thread;
            locate(&root, &hidden, &path).and_then(job).map_err(|error| format!("{path}: {error}").into())
        };
        tokio::task::spawn_blocking(visit).await?
    }

    /// Replaces a file with what `content` makes of the place, unless it is no longer as the session last saw it.
    pub(super) async fn change(
        &self,
        cx: &ToolContext,
        path: String,
        content: impl FnOnce(&Place) -> Result<String, BoxError> + Send + 'static,
    ) -> Result<(), BoxError> {
        let (read_only, names, caller) = (self.read_only.clone(), self.read_only_names.clone(), cx.clone());
        self.visit(cx, path, move |place| {
            let is_named = |name: &String| place.relative.iter().any(|part| part.eq_ignore_ascii_case(name));
            if is_among(&read_only, &place.absolute) || names.iter().any(is_named) {
                return Err("this file is read-only for agents".into());
            }
            let _alone = place.lock_folder()?;
            if let (Some(seen), Ok(file)) = (caller.recall(&place.memo()), place.open())
                && stamp(&file)? != seen
            {
                return Err(HAS_CHANGED.into());
            }
            let content = content(&place)?;
            if place.would_lose_key(&content, &caller) {
                return Err(HOLDS_KEY.into());
            }
            place.replace(content.as_bytes())?;
            if let Ok(file) = place.open() {
                place.note_as_seen(&file, &caller)?;
            }
            Ok(())
        })
        .await
    }
}

fn locate(given: &Path, hidden: &[PathBuf], path: &str) -> Result<Place, BoxError> {
    let root = given.canonicalize();
    let root =
        root.map_err(|error| format!("the workspace {} cannot be opened: {error}", given.display()))?;
    let absolute = if is_plain(&root, path) {
        root.join(path).components().collect()
    } else {
        resolve(&root.join(path))?
    };
    let outside = |_| format!("this is outside the workspace, {}", root.display());
    let relative = Path::new(".").join(absolute.strip_prefix(&root).map_err(outside)?);
    if is_among(hidden, &absolute) {
        return Err("this is not open to agents".into());
    }
    Ok(Place { folder: Dir::open_ambient_dir(&root, cap_std::ambient_authority())?, relative, absolute })
}

impl Place {
    pub(super) fn is_folder(&self) -> bool {
        self.folder.is_dir(&self.relative)
    }

    pub(super) fn list(&self) -> io::Result<cap_std::fs::ReadDir> {
        self.folder.read_dir(&self.relative)
    }

    /// Opening a pipe or a device could block for ever.
    pub(super) fn open(&self) -> io::Result<File> {
        if !self.folder.metadata(&self.relative)?.is_file() {
            return Err(io::Error::other("this is not a regular file"));
        }
        self.folder.open(&self.relative)
    }

    fn would_lose_key(&self, content: &str, cx: &ToolContext) -> bool {
        let (marks, old) = (
            |text: &str| text.matches(REDACTED).count(),
            || io::read_to_string(self.open()?.take(MAX_HASHED_BYTES)),
        );
        marks(content) > 0 && old().is_ok_and(|old| marks(content) > marks(&old) && cx.redacted(&old) != old)
    }

    fn memo(&self) -> String {
        format!("file {}", self.absolute.display())
    }

    /// Has the session remember the file as it is now.
    pub(super) fn note_as_seen(&self, file: &File, cx: &ToolContext) -> io::Result<()> {
        stamp(file).map(|stamp| cx.remember(self.memo(), stamp))
    }

    /// Held from the look at a file to its replacement, against siblings in any process. The file itself cannot
    /// carry the lock, since it is replaced.
    fn lock_folder(&self) -> io::Result<Option<std::fs::File>> {
        let folder = self.relative.parent().and_then(|parent| self.folder.open(parent).ok());
        folder.map(File::into_std).map(|folder| folder.lock().map(|()| folder)).transpose()
    }

    /// A reader, or a crash, finds the old content or the new, never a part.
    fn replace(&self, content: &[u8]) -> io::Result<()> {
        let old = self.folder.metadata(&self.relative).ok();
        if old.as_ref().is_some_and(|old| !old.is_file() || old.permissions().readonly()) {
            return Err(io::Error::other("this is not a regular file that can be written"));
        }
        self.relative.parent().map_or(Ok(()), |parent| self.folder.create_dir_all(parent))?;
        let draft = self.relative.with_file_name(format!(".{}.tmp", uuid::Uuid::new_v4().simple()));
        let written = self.folder.create(&draft).and_then(|mut file| {
            old.map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
            file.write_all(content)?;
            file.sync_all()?;
            self.folder.rename(&draft, &self.folder, &self.relative)
        });
        written.inspect_err(|_| drop(self.folder.remove_file(&draft)))
    }
}

fn stamp(mut file: &File) -> io::Result<String> {
    let metadata = file.metadata()?;
    if metadata.len() > MAX_HASHED_BYTES {
        return Ok(format!("{} {:?}", metadata.len(), metadata.modified()?));
    }
    let mut content = Vec::with_capacity(metadata.len() as usize + 1);
    file.take(MAX_HASHED_BYTES).read_to_end(&mut content)?;
    file.rewind()?;
    Ok(sha1_smol::Sha1::from(content).hexdigest())
}

/// Letter case is ignored, since the file system may ignore it.
fn is_among(list: &[PathBuf], path: &Path) -> bool {
    path.ancestors().any(|above| list.iter().any(|listed| above.as_os_str().eq_ignore_ascii_case(listed)))
}

fn resolved_or_as_given(path: &Path) -> PathBuf {
    std::path::absolute(path).and_then(|path| resolve(&path)).unwrap_or_else(|_| path.into())
}

/// Whether this path exists below `root` and goes through no link, so that there is nothing to resolve.
fn is_plain(root: &Path, path: &str) -> bool {
    let mut reached = root.to_owned();
    // A file system may take other letters for the same, and only resolving spells them one way.
    path.is_ascii()
        && Path::new(path).components().all(|part| {
            reached.push(part);
            matches!(part, Component::Normal(_))
                && reached.symlink_metadata().is_ok_and(|it| !it.is_symlink())
        })
}

/// Follows every link in the part of an absolute path that exists.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok()).unwrap_or(path);
    let mut resolved = existing.canonicalize()?;
    for part in path.components().skip(existing.components().count()) {
        match part {
            Component::Normal(name) => resolved.push(name),
            _ => return Err(io::Error::new(io::ErrorKind::NotFound, "a folder before `..` does not exist")),
        }
    }
    Ok(resolved)
}
