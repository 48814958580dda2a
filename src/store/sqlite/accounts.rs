//! Reading and charging accounts.

use rusqlite::{Connection, OptionalExtension, params};

use super::error::Error;
use super::owners::Owners;
use super::values::{signed, spend};
use crate::Spend;
use crate::store::Account;

pub(super) fn spent(sql: &Connection, name: &str) -> Result<Spend, Error> {
    let mut statement = sql.prepare_cached("SELECT tokens, cost, agents FROM accounts WHERE name = ?")?;
    Ok(statement.query_row([name], spend).optional()?.unwrap_or_default())
}

pub(super) fn read(sql: &Connection, owners: &Owners, name: &str) -> Result<Account, Error> {
    let mut statement = sql.prepare_cached(
        "SELECT CAST(total(tokens) AS INTEGER), CAST(total(cost) AS INTEGER), 0, owner
         FROM holds CROSS JOIN heads USING (session) CROSS JOIN trees ON root = tree
         WHERE account = ? AND owner IS NOT NULL GROUP BY owner",
    )?;
    let mut rows = statement.query([name])?;
    let mut held = Spend::default();
    while let Some(row) = rows.next()? {
        if owners.is_alive(&row.get::<_, String>(3)?)? {
            held += spend(row)?;
        }
    }
    Ok(Account { spent: spent(sql, name)?, held })
}

/// The sum is computed here, since SQLite's would fail on overflow.
pub(super) fn charge(sql: &Connection, name: &str, charge: Spend) -> Result<(), Error> {
    let total = spent(sql, name)? + charge;
    let values = params![name, signed(total.tokens), signed(total.cost.as_billionths()), total.agents];
    sql.prepare_cached("REPLACE INTO accounts VALUES (?, ?, ?, ?)")?.execute(values)?;
    Ok(())
}
