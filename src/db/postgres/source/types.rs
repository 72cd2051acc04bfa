//! PostgreSQL's types, and the logical type that each arrives as.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tokio_postgres::types::Type;

use super::catalog::Attribute;
use super::decode::TextForm;
use super::session::Session;
use crate::model::{LogicalType, MAX_DECIMAL_DIGITS, Result};

/// The types whose binary form is decoded as it is. Of several with one logical type, a cast goes to the first.
const NATIVE: [(Type, LogicalType, TextForm); 20] = [
    (Type::BOOL, LogicalType::Boolean, TextForm::Plain),
    (Type::INT2, LogicalType::Int16, TextForm::Plain),
    (Type::INT4, LogicalType::Int32, TextForm::Plain),
    (Type::INT8, LogicalType::Int64, TextForm::Plain),
    (Type::FLOAT4, LogicalType::Float32, TextForm::Plain),
    (Type::FLOAT8, LogicalType::Float64, TextForm::Plain),
    (Type::TEXT, LogicalType::Text, TextForm::Plain),
    (Type::VARCHAR, LogicalType::Text, TextForm::Plain),
    (Type::BPCHAR, LogicalType::Text, TextForm::Padded),
    (Type::NAME, LogicalType::Text, TextForm::Plain),
    (Type::JSON, LogicalType::Json, TextForm::Plain),
    (Type::JSONB, LogicalType::Json, TextForm::Versioned),
    (Type::BYTEA, LogicalType::Bytes, TextForm::Plain),
    (Type::UUID, LogicalType::Uuid, TextForm::Plain),
    (Type::DATE, LogicalType::Date, TextForm::Plain),
    (Type::TIME, LogicalType::Time, TextForm::Plain),
    (Type::TIMESTAMP, LogicalType::Timestamp, TextForm::Plain),
    (Type::TIMESTAMPTZ, LogicalType::TimestampTz, TextForm::Plain),
    (Type::INTERVAL, LogicalType::Interval, TextForm::Plain),
    (Type::TIMETZ, LogicalType::TimeTz, TextForm::Plain),
];

/// A column's type with its domains peeled off.
#[derive(Debug, Clone, Copy)]
pub struct Resolved {
    /// The type of the value, or of an array's elements.
    pub scalar: Scalar,
    /// An array's declared dimensions, at least 1. Otherwise 0.
    pub depth: usize,
}

#[derive(Debug, Clone, Copy)]
pub struct Scalar {
    pub oid: u32,
    pub modifier: i32,
    pub is_enum: bool,
}

impl Scalar {
    pub fn is(&self, ty: &Type) -> bool {
        self.oid == ty.oid()
    }

    pub fn native(&self) -> Option<(LogicalType, TextForm)> {
        NATIVE.into_iter().find(|(ty, ..)| self.is(ty)).map(|(_, logical, form)| (logical, form))
    }

    /// The decimal that holds every value of a `numeric(p,s)`, if there is one.
    pub fn declared_decimal(&self) -> Option<LogicalType> {
        let packed = Some(self.modifier - 4).filter(|packed| *packed >= 0)?;
        // The scale is an 11-bit signed number. It may be negative, or above the precision.
        let (precision, scale) = (packed >> 16, ((packed & 0x7ff) ^ 1024) - 1024);
        let (precision, scale) = ((precision - scale.min(0)).max(scale), scale.max(0));
        (precision <= MAX_DECIMAL_DIGITS.into())
            .then_some(LogicalType::Decimal { precision: precision as u8, scale: scale as u8 })
    }
}

/// The type to cast to, for a value to arrive as `ty`, or for the elements of such a list.
pub fn cast_scalar(ty: &LogicalType) -> (Type, i32) {
    match ty.innermost().0 {
        &LogicalType::Decimal { precision, scale } => {
            (Type::NUMERIC, (i32::from(precision) << 16 | i32::from(scale)) + 4)
        }
        plain => {
            (NATIVE.into_iter().find(|(_, logical, _)| logical == plain).expect("every plain type is listed").0, -1)
        }
    }
}

/// The name to cast to, for a value to arrive as `ty`.
pub fn cast_name(ty: &LogicalType) -> String {
    match ty {
        LogicalType::Decimal { precision, scale } => format!("numeric({precision},{scale})"),
        LogicalType::List(inner) => format!("{}[]", cast_name(inner)),
        plain => cast_scalar(plain).0.name().to_owned(),
    }
}

#[derive(Debug, Clone, PartialEq)]
struct Entry {
    /// `pg_type.typtype`.
    kind: u8,
    base: u32,
    modifier: i32,
    dimensions: i32,
    element: Option<u32>,
    prints_names: bool,
    definition: String,
    labels: Arc<HashMap<u32, String>>,
}

/// The catalog's entries for the types that some columns use, apart from the native ones.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Types {
    roots: Vec<u32>,
    entries: BTreeMap<u32, Entry>,
}

impl Types {
    pub fn of<'a>(session: &mut Session, attributes: impl IntoIterator<Item = &'a Attribute>) -> Result<Types> {
        let is_native = |oid: &u32| *oid == Type::NUMERIC.oid() || NATIVE.iter().any(|(ty, ..)| ty.oid() == *oid);
        Types::load(
            session,
            attributes.into_iter().map(|attribute| attribute.type_oid).filter(|oid| !is_native(oid)).collect(),
        )
    }

    fn load(session: &mut Session, roots: Vec<u32>) -> Result<Types> {
        if roots.is_empty() {
            return Ok(Types::default());
        }
        let rows = session.query(include_str!("sql/types.sql"), &[(&roots, Type::OID_ARRAY)])?;
        let entries = rows.iter().map(|row| {
            let entry = Entry {
                kind: row.get::<_, i8>("kind") as u8,
                base: row.get("base"),
                modifier: row.get("modifier"),
                dimensions: row.get("dimensions"),
                element: row.get("element"),
                prints_names: row.get("prints_names"),
                definition: row.get("definition"),
                labels: Arc::new(
                    row.get::<_, Vec<_>>("label_oids").into_iter().zip(row.get::<_, Vec<_>>("labels")).collect(),
                ),
            };
            (row.get("oid"), entry)
        });
        Ok(Types { roots, entries: entries.collect() })
    }

    pub fn resolve(&self, attribute: &Attribute) -> Resolved {
        let (outer, dimensions) = self.peel(attribute.type_oid, attribute.modifier, attribute.dimensions);
        match self.entries.get(&outer.oid).and_then(|entry| entry.element) {
            Some(element) => {
                Resolved { scalar: self.peel(element, outer.modifier, 0).0, depth: dimensions.clamp(1, 6) as usize }
            }
            None => Resolved { scalar: outer, depth: 0 },
        }
    }

    fn peel(&self, oid: u32, modifier: i32, dimensions: i32) -> (Scalar, i32) {
        match self.entries.get(&oid) {
            Some(domain) if domain.kind == b'd' => {
                self.peel(domain.base, modifier.max(domain.modifier), dimensions.max(domain.dimensions))
            }
            entry => (Scalar { oid, modifier, is_enum: entry.is_some_and(|entry| entry.kind == b'e') }, dimensions),
        }
    }

    /// The labels and attributes of these types. The server reads them afresh whatever the snapshot, and no table
    /// lock protects them.
    pub fn definitions(&self) -> Vec<(u32, &str)> {
        let defined = self.entries.iter().filter(|(_, entry)| !entry.definition.is_empty());
        defined.map(|(oid, entry)| (*oid, entry.definition.as_str())).collect()
    }

    /// Whether each label and attribute still stands in `session`'s view. New enum labels do no harm.
    pub fn still_stand(&self, session: &mut Session) -> Result<bool> {
        let now = Types::load(session, self.roots.clone())?;
        Ok(self.entries.iter().all(|(oid, then)| {
            now.entries.get(oid).is_some_and(|now| match then.kind {
                b'e' => now.definition.starts_with(&then.definition),
                _ => now.definition == then.definition,
            })
        }))
    }

    /// An enum's, by oid.
    pub fn labels(&self, oid: u32) -> Arc<HashMap<u32, String>> {
        self.entries[&oid].labels.clone()
    }

    pub fn print_names(&self) -> bool {
        self.entries.values().any(|entry| entry.prints_names)
    }
}
