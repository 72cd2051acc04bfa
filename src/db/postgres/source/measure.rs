//! Settling the types that the catalog leaves open: a bare `numeric`'s digits, and an array's dimensions and NULLs.

use super::decode::cast_hint;
use super::fields::Field;
use super::session::Session;
use crate::contract::Measure;
use crate::model::{Column, Error, ErrorKind, LogicalType, MAX_DECIMAL_DIGITS, Result};
use crate::policy::{Digits, fit_decimal};

const SAMPLE_ROWS: u32 = 10_000;

fn is_open(field: &Field) -> bool {
    field.column().native.is_none() && (field.open_decimal || field.column().ty.innermost().1 > 0)
}

/// Whether [`settle`] has any work. A sample can tell nothing that the last load didn't, so fields that it knew take
/// their types from there.
pub fn needs_values(fields: &mut [Field], previous: &[Column], measure: Measure) -> bool {
    let known = |field: &Field| {
        let last = previous
            .iter()
            .find(|last| last.name == field.column().name && last.measured && measure == Measure::Sample)?;
        let ((element, depth), (last_element, last_depth)) = (field.column().ty.innermost(), last.ty.innermost());
        let alike = if field.open_decimal {
            matches!(last_element, LogicalType::Decimal { .. })
        } else {
            element == last_element
        };
        (alike && (depth == 0) == (last_depth == 0)).then(|| (last.ty.clone(), depth > 0 && last.not_null))
    };
    let Some(types) = fields.iter().filter(|field| is_open(field)).map(known).collect::<Option<Vec<_>>>() else {
        return true;
    };
    for (field, (ty, had_no_null)) in fields.iter_mut().filter(|field| is_open(field)).zip(types) {
        (field.decoding.column.ty, field.decoding.column.measured) = (ty, true);
        field.decoding.column.not_null |= had_no_null;
    }
    false
}

/// Gives each open field its type. `rows` makes a query of a select list.
pub fn settle(
    session: &mut Session,
    fields: &mut [Field],
    rows: impl Fn(&str) -> String,
    previous: &[Column],
    measure: Measure,
) -> Result<()> {
    let mut open: Vec<_> = fields.iter_mut().filter(|field| is_open(field)).collect();
    let list = |each: &dyn Fn(usize, &Field) -> String| {
        open.iter().enumerate().map(|(i, f)| each(i, f)).collect::<Vec<_>>().join(", ")
    };
    let values = rows(&list(&|index, field| format!("{} AS v{index}", field.expression)));
    let limit = if measure == Measure::Sample { format!("LIMIT {SAMPLE_ROWS}") } else { String::new() };
    let aggregates = list(&|index, field| aggregates(&format!("v{index}"), field));
    let row =
        session.query_one(&format!("SELECT {aggregates} FROM (SELECT * FROM ({values}\n) AS a {limit}) AS b"), &[])?;

    for (index, field) in open.iter_mut().enumerate() {
        let [depth, nulls, fraction, whole]: [Option<i32>; 4] =
            row.get::<_, Vec<_>>(index).try_into().expect("four aggregates");
        let previous = previous.iter().find(|column| column.name == field.column().name && column.measured);
        let (element, declared_depth) = field.column().ty.innermost();
        let previous_depth =
            previous.map(|column| column.ty.innermost().1).filter(|depth| *depth > 0 && declared_depth > 0);
        let depth = depth.map(|depth| depth as usize).or(previous_depth).unwrap_or(declared_depth);
        field.decoding.column.ty = element.clone().nested(depth);
        field.decoding.column.measured = true;
        field.decoding.column.not_null |= depth > 0 && nulls != Some(1) && previous.is_none_or(|last| last.not_null);
        if field.open_decimal {
            let digits = Digits { whole: whole.unwrap_or(0) as u32, fraction: fraction.unwrap_or(0) as u32 };
            settle_decimal(field, digits, previous.map(|column| column.ty.innermost().0))?;
        }
    }
    Ok(())
}

/// An array of the most dimensions, whether there is a NULL, and the most fraction digits and whole digits. NaN and
/// infinity count as too many digits.
fn aggregates(value: &str, field: &Field) -> String {
    let is_array = field.column().ty.innermost().1 > 0;
    let depth =
        if is_array { format!("max(array_ndims({value})), max(num_nulls({value}))") } else { "NULL, NULL".to_owned() };
    let most = |function: &str| match is_array {
        true => format!("max((SELECT max({function}(e)) FROM unnest({value}) AS e))"),
        false => format!("max({function}({value}))"),
    };
    if !field.open_decimal {
        return format!("ARRAY[{depth}, NULL, NULL]");
    }
    let (fraction, largest) = (most("min_scale"), most("abs"));
    let whole =
        format!("CASE WHEN {largest} >= 1e40 THEN 41 WHEN {largest} >= 1 THEN length(trunc({largest})::text) END");
    format!("ARRAY[{depth}, {fraction}, {whole}]")
}

fn settle_decimal(field: &mut Field, digits: Digits, previous: Option<&LogicalType>) -> Result<()> {
    let depth = field.column().ty.innermost().1;
    match (fit_decimal(digits, previous), previous) {
        (Some(decimal), None | Some(LogicalType::Decimal { .. })) => {
            field.note = Some(format!("arrives as {decimal}, measured from its values"));
            field.decoding.column.ty = decimal.nested(depth);
        }
        (None, Some(previous @ LogicalType::Decimal { .. })) => {
            let message = format!(
                "column {} was loaded as {previous}, and now holds values that no decimal of {MAX_DECIMAL_DIGITS} \
                 digits can",
                field.quoted()
            );
            return Err(Error::new(ErrorKind::Value, message).with_hint(cast_hint(field.column())));
        }
        (fit, _) => {
            field.send_as_text(LogicalType::Text);
            field.note = Some(match fit {
                Some(_) => "arrives as exact text, as it did at the first load".to_owned(),
                None => {
                    format!("arrives as exact text, since no decimal of {MAX_DECIMAL_DIGITS} digits holds its values")
                }
            });
        }
    }
    Ok(())
}
