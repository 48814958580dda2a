//! The currency in which costs are shown.

use serde::Deserialize;

use super::wording;
use crate::Money;

/// The currency of a config's prices and costs. The default is one that has no name, whose amounts are bare numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Currency(Option<[u8; 3]>);

impl Currency {
    /// The US dollar, which is the currency of the catalogue.
    pub const USD: Self = Self(Some(*b"USD"));

    /// Its ISO 4217 code, if it has a name.
    pub fn code(&self) -> Option<&str> {
        std::str::from_utf8(self.0.as_ref()?).ok()
    }

    /// An amount such as `$0.0123` or `0.0123 EUR`, with more decimals the smaller it is.
    pub fn format(self, money: Money) -> String {
        self.label(wording::money(money))
    }

    /// Puts the currency on a number that is already formatted.
    pub fn label(self, number: impl std::fmt::Display) -> String {
        match self.code() {
            Some("USD") => format!("${number}"),
            Some(code) => format!("{number} {code}"),
            None => number.to_string(),
        }
    }
}

impl TryFrom<String> for Currency {
    type Error = &'static str;

    fn try_from(code: String) -> Result<Self, Self::Error> {
        let letters = <[u8; 3]>::try_from(code.trim().to_ascii_uppercase().as_bytes()).ok();
        let letters = letters.filter(|letters| letters.iter().all(u8::is_ascii_alphabetic));
        letters.map(Some).map(Self).ok_or("expected a currency's code of three letters, such as USD or EUR")
    }
}
