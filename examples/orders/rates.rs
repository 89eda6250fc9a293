//! The call to the rate vendor.

use std::time::Duration;

use anyhow::ensure;
use fleetbreak::http::reqwest::Url;
use fleetbreak::http::{self, Client, Guard};
use fleetbreak::{Fleet, Policy, Trip};
use serde::Deserialize;

use super::order::{BASE_CURRENCY, Rate};

/// For the whole lookup, retries included: a customer is waiting.
const TIME_LIMIT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Rates {
    client: Client,
    url: Url,
}

/// A rate that makes no sense does not decode, so it counts against the vendor as HTML would.
#[derive(Deserialize)]
struct Quote {
    rate: Rate,
}

impl Rates {
    pub fn new(fleet: &Fleet, vendor: &str) -> anyhow::Result<Self> {
        let mut url = Url::parse(vendor)?;
        ensure!(matches!(url.scheme(), "http" | "https"), "it must start with http:// or https://");
        url.set_path(&format!("{}/rates", url.path().trim_end_matches('/')));

        // The second rule lets a few orders by hand open the circuit.
        let trip = Trip::failure_rate(0.5, 20).or(Trip::consecutive_failures(5));
        let policy = Policy::builder().trip(trip).open_for(Duration::from_secs(5)).build()?;
        let guard = Guard::new(fleet).named("rates").policy(policy);
        let mut client = Client::builder(guard).timeout(TIME_LIMIT).deadline(TIME_LIMIT);
        if url.host_str() == Some("127.0.0.1") {
            client = client.configure(|reqwest| reqwest.no_proxy());
        }
        Ok(Self { client: client.build()?, url })
    }

    /// What one unit of the base currency is worth in `currency`.
    pub async fn to(&self, currency: &str) -> Result<Rate, http::Error> {
        if currency == BASE_CURRENCY {
            return Ok(Rate::ONE);
        }
        let query = [("from", BASE_CURRENCY), ("to", currency)];
        let quote: Quote = self.client.get(self.url.clone()).query(&query).fetch_json().await?;
        Ok(quote.rate)
    }
}
