//! Orders in SQLite.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, Row, TransactionBehavior};

use super::order::{NewOrder, Order};

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS orders (
        id         INTEGER PRIMARY KEY,
        reference  TEXT NOT NULL UNIQUE DEFAULT ('ORD-' || hex(randomblob(8))),
        customer   TEXT NOT NULL,
        cents      INTEGER NOT NULL,
        currency   TEXT NOT NULL,
        note       TEXT,
        created_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ'))
    )";

#[derive(Clone)]
pub struct Database(Arc<Mutex<Connection>>);

impl Database {
    pub fn open(path: &Path) -> rusqlite::Result<Self> {
        let connection = Connection::open(path)?;
        connection.execute_batch(SCHEMA)?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    pub async fn insert(&self, order: NewOrder, cents: i64) -> anyhow::Result<Order> {
        self.with(move |connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let stored = transaction.query_row(
                "INSERT INTO orders (customer, cents, currency, note) VALUES (?, ?, ?, ?) RETURNING *",
                (order.customer, cents, order.currency, order.note),
                read_order,
            )?;
            transaction.commit().map(|()| stored)
        })
        .await
    }

    pub async fn find(&self, reference: String) -> anyhow::Result<Option<Order>> {
        let query = "SELECT * FROM orders WHERE reference = ?";
        self.with(|connection| connection.query_row(query, [reference], read_order).optional())
            .await
    }

    /// SQLite blocks, so it is kept off the threads that serve requests.
    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let connection = Arc::clone(&self.0);
        Ok(tokio::task::spawn_blocking(move || work(&mut connection.lock())).await??)
    }
}

fn read_order(row: &Row<'_>) -> rusqlite::Result<Order> {
    Ok(Order {
        id: row.get("id")?,
        reference: row.get("reference")?,
        customer: row.get("customer")?,
        cents: row.get("cents")?,
        currency: row.get("currency")?,
        note: row.get("note")?,
        created_at: row.get("created_at")?,
    })
}
