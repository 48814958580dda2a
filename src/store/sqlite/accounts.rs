use rusqlite::{Connection, OptionalExtension, params};

use super::fault::Fault;
use super::owners::Owners;
use super::read::stored_number;
use crate::store::Account;
use crate::{Money, Spend};

pub(super) fn spent(sql: &Connection, name: &str) -> Result<Spend, Fault> {
    let mut statement = sql.prepare_cached("SELECT tokens, cost, agents FROM accounts WHERE name = ?")?;
    Ok(statement.query_row([name], spend).optional()?.unwrap_or_default())
}

/// Without the hold of the session `except`.
pub(super) fn read(sql: &Connection, owners: &Owners, name: &str, except: i64) -> Result<Account, Fault> {
    let mut statement = sql.prepare_cached(
        "SELECT CAST(total(tokens) AS INTEGER), CAST(total(cost) AS INTEGER), 0, owner
         FROM holds CROSS JOIN heads USING (session) CROSS JOIN trees ON root = tree
         WHERE account = ? AND session != ? AND owner IS NOT NULL GROUP BY owner",
    )?;
    let (mut rows, mut held) = (statement.query(params![name, except])?, Spend::default());
    while let Some(row) = rows.next()? {
        if owners.is_alive(&row.get::<_, String>(3)?)? {
            held += spend(row)?;
        }
    }
    Ok(Account { spent: spent(sql, name)?, held })
}

/// The sum is made here, since SQLite's would fail on overflow.
pub(super) fn charge(sql: &Connection, name: &str, charge: Spend) -> Result<(), Fault> {
    let total = spent(sql, name)? + charge;
    let values =
        params![name, stored_number(total.tokens), stored_number(total.cost.as_billionths()), total.agents];
    sql.prepare_cached("REPLACE INTO accounts VALUES (?, ?, ?, ?)")?.execute(values)?;
    Ok(())
}

fn spend(row: &rusqlite::Row<'_>) -> rusqlite::Result<Spend> {
    Ok(Spend::new(row.get(0)?, Money::from_billionths(row.get(1)?), row.get(2)?))
}
