//! Statements, and the values of their parameters.

use daphnis_model::{
    Blob,
    access::{AuditResult, Role},
    alert::AlertEvent,
    cause::Cause,
    explanation::AlertDetail,
    logs::AttemptId,
    name::{Name, Uid},
    run::{RunId, RunKind, Source, State},
    time::WallTime,
};
pub use rusqlite::types::Value;

/// An `INSERT` whose `VALUES` are its parameters, in order, may be given the values of many rows, one row after another.
/// If it updates on a conflict, those rows must have different keys.
pub type Statement = (&'static str, Vec<Value>);

pub trait Param {
    fn value(&self) -> Value;
}

macro_rules! params {
    ($($value:expr),* $(,)?) => { Vec::from($crate::sql::statement::values![$($value),*]) };
}
macro_rules! values {
    ($($value:expr),* $(,)?) => { [$($crate::sql::statement::Param::value(&$value)),*] };
}
pub(crate) use {params, values};

macro_rules! param_as {
    ($variant:ident, $convert:expr; $($type:ty),+) => {
        $(impl Param for $type {
            fn value(&self) -> Value {
                Value::$variant($convert(self))
            }
        })+
    };
}

/// Replaces each NUL, because PostgreSQL refuses it in text. A NUL in a job's message would block the journal for ever.
fn without_nul(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

param_as!(Text, without_nul; str, String);
param_as!(Text, |value: &Self| without_nul(&value.to_stored_text()); Cause, AlertDetail);
param_as!(Text, ToString::to_string; Name, Uid, RunId, RunKind, State, Blob, AttemptId, AlertEvent, Role, AuditResult);
param_as!(Integer, |number: &Self| i64::from(*number); u8, i32, u32, bool);
param_as!(Integer, |number: &Self| *number; i64);
param_as!(Integer, |number: &Self| i64::try_from(*number).unwrap_or(i64::MAX); u64);
param_as!(Integer, |time: &Self| time.0; WallTime);
param_as!(Integer, |source: &Self| i64::try_from(u64::from(*source)).unwrap_or(i64::MAX); Source);
param_as!(Blob, <[u8]>::to_vec; [u8]);

impl<T: Param + ?Sized> Param for &T {
    fn value(&self) -> Value {
        T::value(self)
    }
}

impl<T: Param> Param for Option<T> {
    fn value(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::value)
    }
}
