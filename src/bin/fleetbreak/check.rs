//! `check`.

use anstyle::AnsiColor;
use fleetbreak::store::redis::{Diagnosis, Grade};
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::output::{print, print_json};
use crate::table::{Cell, Table};
use crate::target::Target;

/// Fails if a fleet could not share through this Redis. A warning is not a failure.
pub async fn check(target: &Target, json: bool) -> Result<(), Failure> {
    let findings = target.store.diagnose().await;
    let failed = findings.iter().find(|it| it.grade == Grade::Failed);
    if json {
        print_json(&findings.iter().map(as_json).collect::<Value>())?;
    } else if findings.len() > 1 {
        // A lone finding is that Redis is out of reach, and the error says so.
        print(Table(findings.iter().map(row).collect()))?;
    }
    failed
        .map_or(Ok(()), |it| Err(Failure::Plain(format!("this Redis will not do: {}", it.detail))))
}

fn as_json(Diagnosis { subject, grade, detail, .. }: &Diagnosis) -> Value {
    json!({ "subject": subject, "grade": word(*grade).0, "detail": detail })
}

fn row(Diagnosis { subject, grade, detail, .. }: &Diagnosis) -> [Cell; 3] {
    let (word, colour) = word(*grade);
    [Cell::new(word).styled(colour.on_default().bold()), Cell::new(subject), Cell::new(detail)]
}

fn word(grade: Grade) -> (&'static str, AnsiColor) {
    match grade {
        Grade::Ok => ("ok", AnsiColor::Green),
        Grade::Warning => ("warning", AnsiColor::Yellow),
        Grade::Failed => ("failed", AnsiColor::Red),
    }
}
