//! The dependency: a real HTTP server on loopback.

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::Mood;

pub struct Upstream {
    pub url: String,
    mood: watch::Sender<Mood>,
}

impl Upstream {
    pub async fn start() -> anyhow::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}/rate", listener.local_addr()?);
        let (mood, moods) = watch::channel(Mood::Healthy);
        let routes = Router::new().route("/rate", get(rate)).with_state(moods);
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Self { url, mood })
    }

    pub fn set(&self, mood: Mood) {
        self.mood.send_replace(mood);
    }
}

async fn rate(State(mood): State<watch::Receiver<Mood>>) -> &'static str {
    if *mood.borrow() == Mood::Hanging {
        std::future::pending::<()>().await;
    }
    "0.86"
}
