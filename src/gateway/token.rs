//! The bearer token with which clients authenticate.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use subtle::ConstantTimeEq;
use uuid::Uuid;

use crate::SecretString;

/// The secret that clients send as `Authorization: Bearer TOKEN`. Whoever has it can run and approve anything.
#[derive(Clone, Debug)]
pub struct Token(SecretString);

/// Why a token cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TokenError {
    /// It has nothing but white space.
    #[error("it is empty")]
    Empty,
    /// It could not be sent in a header.
    #[error("it must be ASCII, with no spaces")]
    InvalidCharacter,
    /// Its file cannot be read or written.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Token {
    /// Uses this text as the token, without the white space around it.
    pub fn new(text: &str) -> Result<Self, TokenError> {
        match crate::text::decode(text).text.trim() {
            "" => Err(TokenError::Empty),
            text if text.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Self(text.into())),
            _ => Err(TokenError::InvalidCharacter),
        }
    }

    /// Generates a token that cannot be guessed.
    pub fn random() -> Self {
        Self(format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple()).into())
    }

    /// Reads the token in a file, which is first created with a random one if it does not exist.
    /// Afterwards only the user can read the file.
    pub fn load_or_create(path: &Path) -> Result<Self, TokenError> {
        if !path.exists() {
            let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
            writeln!(file, "{}", Self::random().expose())?;
            file.as_file().sync_all()?;
            // If another server created the file first, both use its token.
            if let Err(failed) = file.persist_noclobber(path)
                && !path.exists()
            {
                return Err(failed.error.into());
            }
        }
        if fs::metadata(path)?.permissions().mode() & 0o077 != 0 {
            fs::set_permissions(path, Permissions::from_mode(0o600))?;
        }
        Self::new(&fs::read_to_string(path)?)
    }

    /// Returns the secret text.
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    /// Compares in constant time.
    pub(crate) fn matches(&self, given: &str) -> bool {
        given.as_bytes().ct_eq(self.expose().as_bytes()).into()
    }
}
