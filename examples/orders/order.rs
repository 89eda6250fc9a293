//! Orders, and what makes one valid.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Totals arrive in this currency.
pub const BASE_CURRENCY: &str = "EUR";

/// A request for an order that has been checked.
pub struct NewOrder {
    pub customer: String,
    pub total_cents: i64,
    pub currency: String,
    pub note: Option<String>,
}

impl NewOrder {
    /// The error is for the client, and names the field.
    pub fn parse(body: &[u8]) -> Result<Self, String> {
        let fields: Map<String, Value> = serde_json::from_slice(body)
            .map_err(|error| format!("the body must be a JSON object: {error}"))?;
        let text = |name| match fields.get(name) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.as_str())),
            Some(_) => Err(format!("{name} must be a string")),
        };

        let customer = text("customer")?.map(str::trim).filter(|customer| !customer.is_empty());
        let customer = customer.ok_or("customer must not be empty")?.into();
        let total = fields.get("totalCents").and_then(Value::as_i64).filter(|total| *total > 0);
        let total_cents = total.ok_or("totalCents must be a positive integer")?;
        let currency = text("currency")?.unwrap_or(BASE_CURRENCY).trim().to_ascii_uppercase();
        if currency.len() != 3 || !currency.bytes().all(|byte| byte.is_ascii_uppercase()) {
            return Err("currency must be three letters, such as GBP".into());
        }
        Ok(Self { customer, total_cents, currency, note: text("note")?.map(Into::into) })
    }
}

/// An order that has been stored.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    pub id: i64,
    pub reference: String,
    pub customer: String,
    pub cents: i64,
    pub currency: String,
    pub note: Option<String>,
    pub created_at: String,
}

/// An exchange rate to twelve decimal places, so that half a cent is exactly half.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub struct Rate(i128);

impl Rate {
    pub const ONE: Self = Self(1_000_000_000_000);

    /// Rounds half a cent up. `None` if the result is too large.
    pub fn convert(self, cents: i64) -> Option<i64> {
        let exact = self.0.checked_mul(cents.into())?;
        (exact.checked_add(Self::ONE.0 / 2)? / Self::ONE.0).try_into().ok()
    }
}

impl TryFrom<f64> for Rate {
    type Error = String;

    fn try_from(rate: f64) -> Result<Self, String> {
        if !(1e-9..=1e9).contains(&rate) {
            return Err(format!("{rate:?} is not a plausible rate"));
        }
        Ok(Self((rate * Self::ONE.0 as f64).round() as i128))
    }
}
