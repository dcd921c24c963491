//! Waiting for a change that the cluster carries out by itself, and that may take any time.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::error::{Exit, Result};
use crate::values::show_duration;

/// Waits for `complete`, unless what `mark` measures stays the same for `timeout`.
pub async fn while_advancing<T, M: PartialEq>(
    timeout: Duration,
    complete: impl Future<Output = restante_client::Result<T>>,
    mut mark: impl AsyncFnMut() -> restante_client::Result<M>,
) -> Result<T> {
    let stalled = async {
        let (mut last, mut since) = (None, Instant::now());
        loop {
            sleep(timeout / 4).await;
            match mark().await {
                Ok(now) if last.as_ref() != Some(&now) => (last, since) = (Some(now), Instant::now()),
                _ if since.elapsed() >= timeout => break,
                _ => {}
            }
        }
    };
    let cause = tokio::select! {
        completed = complete => match completed {
            Err(error) if error.kind() == restante_client::ErrorKind::Unavailable => error.to_string(),
            completed => return Ok(completed?),
        },
        () = stalled => format!("nothing has advanced for {}", show_duration(timeout)),
    };
    Err(Exit::Unknown
        .because(cause)
        .and("the change is recorded, and goes on when it can: see `restante cluster check`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn it_gives_up_only_when_the_mark_stands_still() {
        let (timeout, mut marks) = (Duration::from_millis(8), 0);
        let rises_ten_times = async || {
            marks += 1;
            Ok(marks.min(10))
        };
        let never = std::future::pending::<restante_client::Result<()>>();
        assert_eq!(while_advancing(timeout, never, rises_ten_times).await.unwrap_err().exit, Exit::Unknown);
        assert!(marks > 10);
    }
}
