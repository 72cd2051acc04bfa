//! Reading for a target that is PostgreSQL too, where values stay in the server's binary form.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::decode::TextForm;
use super::fields::Field;
use super::session::{Parameters, Session};
use super::snapshot::Moment;
use super::types::{Resolved, Scalar, Types, cast_name, cast_scalar};
use crate::model::{LogicalType, Native, Result};

/// What batches hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// An array for each column, of its logical type.
    Logical,
    /// Whole rows, as [`Native`] describes.
    Native,
}

/// The built-in type that a column travels as.
struct Carrier {
    element: u32,
    modifier: i32,
    is_array: bool,
    /// Whether it is the text of a type that can't travel as itself.
    is_text_form: bool,
}

/// Whether every server takes the type's binary form back, and means the same by it.
fn is_portable(scalar: &Scalar) -> bool {
    Type::from_oid(scalar.oid).is_some_and(|ty| {
        let name = ty.name();
        let is_internal = name.starts_with("reg") || name.starts_with("pg_") && ty != Type::PG_LSN;
        !is_internal
            && !name.starts_with('_')
            && !["aclitem", "gtsvector", "int2vector", "oidvector", "money"].contains(&name)
    })
}

/// Sets the expression that gives the column in a built-in type.
fn carry(field: &mut Field, Resolved { scalar, depth }: Resolved) -> Carrier {
    let (name, is_array) = (field.quoted(), depth > 0);
    let plain = |ty: Type, is_text_form| Carrier { element: ty.oid(), modifier: -1, is_array, is_text_form };
    let brackets = if is_array { "[]" } else { "" };
    if let Some(asked) = &field.asked {
        let (element, modifier) = cast_scalar(asked);
        field.expression = format!("({})::{}", field.expression, cast_name(asked));
        (field.is_cast, field.on_pages) = (true, false);
        Carrier { element: element.oid(), modifier, is_array: asked.innermost().1 > 0, is_text_form: false }
    } else if is_portable(&scalar) {
        // An array names its element's type, which for a domain means nothing to another server.
        let base = Type::from_oid(scalar.oid).expect("a built-in type");
        field.expression = if is_array { format!("{name}::pg_catalog.\"{}\"[]", base.name()) } else { name };
        Carrier { modifier: scalar.modifier, ..plain(base, false) }
    } else if scalar.is(&Type::MONEY) {
        field.expression = format!("{name}::numeric{brackets}");
        plain(Type::NUMERIC, false)
    } else {
        let on_pages = field.on_pages;
        field.send_as_text(LogicalType::Text);
        // An enum's text is its label.
        field.on_pages = on_pages;
        plain(Type::TEXT, !scalar.is_enum)
    }
}

/// A column's declared type, modifier and collation, then its carrier's element and modifier.
type Question = (u32, i32, u32, u32, i32);

/// The server's names for the types that have been asked about. Most tables ask about the same few.
#[derive(Default)]
pub struct TypeNames(Mutex<HashMap<Question, Row>>);

impl TypeNames {
    fn find(&self, session: &mut Session, questions: &[Question]) -> Result<Vec<Row>> {
        let mut known = self.0.lock();
        let new: Vec<_> = questions.iter().filter(|question| !known.contains_key(question)).copied().collect();
        if !new.is_empty() {
            let (declared, declared_modifiers, collations, elements, modifiers): (
                Vec<_>,
                Vec<_>,
                Vec<_>,
                Vec<_>,
                Vec<_>,
            ) = new.iter().copied().collect();
            let parameters: Parameters = &[
                (&declared, Type::OID_ARRAY),
                (&declared_modifiers, Type::INT4_ARRAY),
                (&collations, Type::OID_ARRAY),
                (&elements, Type::OID_ARRAY),
                (&modifiers, Type::INT4_ARRAY),
            ];
            let rows = session
                .with_qualified_names(|session| session.query(include_str!("sql/type_names.sql"), parameters))?;
            known.extend(new.into_iter().zip(rows));
        }
        Ok(questions.iter().map(|question| known[question].clone()).collect())
    }
}

/// Makes `fields`, which have their logical types, travel in the native form.
pub fn keep_native(session: &mut Session, fields: &mut [Field], types: &Types, moment: &Moment) -> Result<()> {
    let carriers: Vec<_> = fields.iter_mut().map(|field| carry(field, types.resolve(&field.attribute))).collect();
    let question = |(Field { attribute, .. }, carrier): (&Field, &Carrier)| {
        (attribute.type_oid, attribute.modifier, attribute.collation, carrier.element, carrier.modifier)
    };
    let names = moment.type_names.find(session, &fields.iter().zip(&carriers).map(question).collect::<Vec<_>>())?;
    for ((field, carrier), names) in fields.iter_mut().zip(carriers).zip(names) {
        let carried = |what| names.get::<_, String>(what) + if carrier.is_array { "[]" } else { "" };
        field.decoding.column.native = Some(Native {
            declared: if field.asked.is_some() { carried("sent_as") } else { names.get("declared") },
            sent_as: carried("sent_as"),
            base: carried("base"),
            not_null: field.attribute.not_null,
            collation: names.get::<_, Option<String>>("collation").filter(|_| field.asked.is_none()),
            text_settings: if carrier.is_text_form { moment.facts.text_settings.clone() } else { Vec::new() },
        });
        // The target pads a char(n) again, which is quicker for it than counting the spaces.
        let is_padded = carrier.element == Type::BPCHAR.oid() && carrier.modifier >= 0 && !carrier.is_array;
        field.decoding.text = if is_padded { TextForm::Padded } else { TextForm::Plain };
        field.note = None;
    }
    Ok(())
}
