//! Statements with their parameters.

use tokio_postgres::types::ToSql;

use super::error::Error;

pub(super) struct Statement<'a> {
    sql: &'a str,
    params: Vec<Box<dyn ToSql + Send + Sync + 'a>>,
}

impl<'a> Statement<'a> {
    pub(super) fn new(sql: &'a str) -> Self {
        Self { sql, params: Vec::new() }
    }

    pub(super) fn bind(mut self, value: impl ToSql + Send + Sync + 'a) -> Self {
        self.params.push(Box::new(value));
        self
    }

    pub(super) fn parts(&self) -> (&str, Vec<&(dyn ToSql + Sync)>) {
        (self.sql, self.params.iter().map(|param| &**param as &(dyn ToSql + Sync)).collect())
    }
}

/// Builds one statement for any number of rows, by binding each column as an array.
pub(super) struct Bulk<'a, R> {
    statement: Statement<'a>,
    rows: Vec<R>,
}

impl<'a, R> Bulk<'a, R> {
    pub(super) fn new(sql: &'static str, rows: impl IntoIterator<Item = R>) -> Self {
        Self { statement: Statement::new(sql), rows: rows.into_iter().collect() }
    }

    pub(super) fn column<T: ToSql + Send + Sync + 'a>(self, value: impl Fn(&R) -> T) -> Self {
        let values: Vec<T> = self.rows.iter().map(value).collect();
        Self { statement: self.statement.bind(values), rows: self.rows }
    }

    pub(super) fn try_column<T: ToSql + Send + Sync + 'a>(
        self,
        value: impl Fn(&R) -> serde_json::Result<T>,
    ) -> Result<Self, Error> {
        let values: Vec<T> = self.rows.iter().map(value).collect::<Result<_, _>>()?;
        Ok(Self { statement: self.statement.bind(values), rows: self.rows })
    }

    /// Returns `None` if there are no rows.
    pub(super) fn build(self) -> Option<Statement<'a>> {
        (!self.rows.is_empty()).then_some(self.statement)
    }
}
