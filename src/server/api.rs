//! The HTTP port: the API, the metrics, the health check and the console's files.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Query, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;

use super::access::is_same_secret;
use super::runner::Runner;
use super::{Launch, Operation, listen};
use crate::model::{Error, ErrorKind, Result, RunReport, RunStatus};

const MAX_REQUEST_BYTES: usize = 64 << 10;
/// For a TLS handshake, and for a request's headers.
const PATIENCE: Duration = Duration::from_secs(10);
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      form-action 'none'; base-uri 'none'; frame-ancestors 'none'";

type Shared = State<Arc<Runner>>;

pub fn router(runner: Arc<Runner>, token: String) -> Router {
    let file =
        |kind: &'static str, text: &'static str| get(move || async move { ([(header::CONTENT_TYPE, kind)], text) });
    Router::new()
        .route("/api/status", get(status))
        .route("/api/runs", get(runs).post(start))
        .route("/api/runs/{id}", get(run))
        .route("/api/runs/{id}/logs", get(logs))
        .route("/api/runs/{id}/logs/{name}", get(log))
        .route("/api/operations", post(operate))
        .route("/metrics", get(metrics))
        .fallback(async || failure(StatusCode::NOT_FOUND, Error::usage("there is no such address")))
        // The token is a header that a browser never adds by itself, so no other site's page can make a call.
        .layer(middleware::from_fn_with_state(Arc::new(token), authorize))
        .route("/health", get(health))
        .route("/", file("text/html; charset=utf-8", include_str!("console/index.html")))
        .route("/console.js", file("text/javascript; charset=utf-8", include_str!("console/console.js")))
        .route("/console.css", file("text/css; charset=utf-8", include_str!("console/console.css")))
        .layer(middleware::map_response(protect))
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .with_state(runner)
}

pub async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, router: Router) {
    async fn talk(socket: impl AsyncRead + AsyncWrite + Unpin, router: Router) {
        let mut http = hyper::server::conn::http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(MAX_REQUEST_BYTES);
        // A client that breaks off is its own concern.
        let _ = http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(router)).await;
    }
    listen::accept(listener, |socket| {
        let (tls, router) = (tls.clone(), router.clone());
        async move {
            let Some(tls) = tls else { return talk(socket, router).await };
            if let Ok(Ok(socket)) = tokio::time::timeout(PATIENCE, tls.accept(socket)).await {
                talk(socket, router).await
            }
        }
    })
    .await
}

async fn protect(mut response: Response) -> Response {
    let values = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(values.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

async fn authorize(State(token): State<Arc<String>>, request: Request, next: Next) -> Response {
    let given = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    if given.is_some_and(|(scheme, given)| scheme.eq_ignore_ascii_case("bearer") && is_same_secret(given, &token)) {
        return next.run(request).await;
    }
    let error = Error::usage("the token is missing or wrong").with_hint("send it as Authorization: Bearer TOKEN");
    ([(header::WWW_AUTHENTICATE, "Bearer")], failure(StatusCode::UNAUTHORIZED, error)).into_response()
}

fn failure(status: StatusCode, error: Error) -> Response {
    (status, Json(json!({ "error": error }))).into_response()
}

/// Runs `work`, which may block. `None` is something that isn't there.
async fn answer<T: Serialize + Send + 'static>(work: impl FnOnce() -> Result<Option<T>> + Send + 'static) -> Response {
    let result = tokio::task::spawn_blocking(work).await;
    match result.unwrap_or_else(|_| Err(Error::database("decant has a fault, which its log shows"))) {
        Ok(Some(value)) => Json(value).into_response(),
        Ok(None) => failure(StatusCode::NOT_FOUND, Error::usage("there is no such run or log")),
        Err(error) => match error.kind() {
            ErrorKind::Usage => failure(StatusCode::BAD_REQUEST, error),
            ErrorKind::Refused | ErrorKind::Busy => failure(StatusCode::CONFLICT, error),
            _ => failure(StatusCode::INTERNAL_SERVER_ERROR, error),
        },
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let body = if body.is_empty() { b"{}" } else { body };
    serde_json::from_slice(body).map_err(|error| Error::usage(format!("the request's JSON: {error}")))
}

async fn health(State(runner): Shared) -> Response {
    match runner.obstacle() {
        Some(_) => (StatusCode::SERVICE_UNAVAILABLE, Json(json!({ "status": "loading" }))).into_response(),
        None => Json(json!({ "status": "ok" })).into_response(),
    }
}

async fn metrics(State(runner): Shared) -> Response {
    let text = runner.figures.lock().text(&runner.plans.lock());
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text).into_response()
}

async fn status(State(runner): Shared) -> Response {
    answer(move || {
        let storage = runner.store.as_ref().map(|store| match store.is_in_memory {
            false => "file",
            true if store.may_spill() => "pageable",
            true => "memory",
        });
        let (is_loading, file_error) = (runner.obstacle().is_some(), runner.file_error.lock().clone());
        let plans = json!(*runner.plans.lock());
        Ok(Some(json!({ "storage": storage, "is_loading": is_loading, "file_error": file_error, "plans": plans })))
    })
    .await
}

/// A run counts as running until the server has seen to its end, so that a caller can go straight on.
fn as_served(runner: &Runner, mut run: RunReport) -> RunReport {
    if runner.plans.lock().get(&run.plan).is_some_and(|plan| plan.process_id == Some(run.process_id)) {
        run.status = RunStatus::Running;
    }
    run
}

#[derive(Deserialize)]
struct Listing {
    plan: Option<String>,
    limit: Option<u16>,
    /// Leaves out the tables' statistics.
    #[serde(default)]
    brief: bool,
}

async fn runs(State(runner): Shared, Query(Listing { plan, limit, brief }): Query<Listing>) -> Response {
    answer(move || {
        let mut runs = runner.project().history(plan.as_deref(), limit.unwrap_or(20).into())?;
        runs.iter_mut().flat_map(|run| &mut run.tasks).filter(|_| brief).for_each(|task| task.tables.clear());
        Ok(Some(runs.into_iter().map(|run| as_served(&runner, run)).collect::<Vec<_>>()))
    })
    .await
}

async fn run(State(runner): Shared, Path(id): Path<u64>) -> Response {
    answer(move || Ok(runner.project().records()?.run(id)?.map(|run| as_served(&runner, run)))).await
}

async fn logs(State(runner): Shared, Path(id): Path<u64>) -> Response {
    answer(move || runner.project().logs(id).map(Some)).await
}

async fn log(State(runner): Shared, Path((id, name)): Path<(u64, String)>) -> Response {
    answer(move || runner.project().log(id, &name)).await
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Start {
    plan: Option<String>,
    launch: Launch,
}

async fn start(State(runner): Shared, body: Bytes) -> Response {
    answer(move || parse(&body).and_then(|Start { plan, launch }| runner.start(plan, launch)).map(Some)).await
}

async fn operate(State(runner): Shared, body: Bytes) -> Response {
    answer(move || parse::<Operation>(&body)?.perform(&runner.project()).map(Some)).await
}
