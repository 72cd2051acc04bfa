//! Which columns are read, and the expression and type of each.

use tokio_postgres::types::Type;

use super::catalog::Attribute;
use super::decode::{Decoding, Packing, TextForm};
use super::types::{Resolved, Types, cast_name};
use crate::model::{Column, CopyOptions, Error, LogicalType, Result, quote_ident};

#[derive(Debug, Clone)]
pub struct Field {
    pub attribute: Attribute,
    pub decoding: Decoding,
    /// What stands in the select list.
    pub expression: String,
    /// The column is a `numeric` whose declaration gives no decimal. Until it is measured, its type is a stand-in.
    pub open_decimal: bool,
    pub is_cast: bool,
    /// What `--cast` asks for, even if the column arrives as that anyway.
    pub asked: Option<LogicalType>,
    /// Whether the page decoder knows how this column is stored.
    pub on_pages: bool,
    pub packing: Option<Packing>,
    /// What a user might not expect about its type.
    pub note: Option<String>,
}

impl Field {
    pub fn column(&self) -> &Column {
        &self.decoding.column
    }

    pub fn quoted(&self) -> String {
        quote_ident(&self.attribute.name)
    }

    /// Has the server send each value, or each of an array's elements, as the text that psql would show.
    pub fn send_as_text(&mut self, element: LogicalType) {
        let (name, depth) = (self.quoted(), self.column().ty.innermost().1);
        self.expression = match depth {
            // A cast would not do: it adds /32 to an inet. IS NULL would not do: it is true of a row of NULLs.
            0 => format!("CASE WHEN num_nulls({name}) = 0 THEN concat({name}) END"),
            _ => format!("{name}::text::text[]"),
        };
        self.decoding.column.ty = element.nested(depth);
        self.on_pages = false;
    }

    pub fn new(attribute: &Attribute, types: &Types, money_scale: u8) -> Field {
        let Resolved { scalar, depth } = types.resolve(attribute);
        let mut field = Field {
            attribute: attribute.clone(),
            decoding: Decoding {
                column: Column {
                    not_null: attribute.not_null,
                    ..Column::new(&attribute.name, LogicalType::Text.nested(depth))
                },
                text: TextForm::Plain,
            },
            expression: quote_ident(&attribute.name),
            open_decimal: false,
            is_cast: false,
            asked: None,
            on_pages: false,
            packing: None,
            note: None,
        };
        let arrives_as = |field: &mut Field, ty: LogicalType| field.decoding.column.ty = ty.nested(depth);
        match scalar.native() {
            Some((LogicalType::TimeTz, _)) => field.send_as_text(LogicalType::TimeTz),
            Some((ty, text)) => {
                arrives_as(&mut field, ty);
                field.decoding.text = text;
                field.on_pages = !scalar.is(&Type::NAME);
                field.packing = scalar.is(&Type::JSONB).then_some(Packing::Jsonb);
            }
            None if scalar.is(&Type::NUMERIC) => {
                let declared = scalar.declared_decimal();
                (field.open_decimal, field.on_pages) = (declared.is_none(), true);
                arrives_as(&mut field, declared.unwrap_or(LogicalType::Decimal { precision: 1, scale: 0 }));
            }
            None if scalar.is(&Type::MONEY) => {
                field.expression += if depth == 0 { "::numeric" } else { "::numeric[]" };
                arrives_as(&mut field, LogicalType::Decimal { precision: 19, scale: money_scale });
            }
            None if scalar.is(&Type::OID) => field.cast(&LogicalType::Int64.nested(depth)),
            // An enum's binary form is its label.
            None if scalar.is_enum => {
                (field.on_pages, field.packing) = (true, Some(Packing::Enum(types.labels(scalar.oid))))
            }
            None => {
                field.send_as_text(LogicalType::Text);
                field.note = Some("arrives as PostgreSQL's text, since its type has no counterpart".to_owned());
            }
        }
        field.on_pages &= (depth == 0 || field.packing.is_none()) && !attribute.is_virtual;
        if depth > 0 {
            field.packing = Some(Packing::Array(scalar.oid, field.column().ty.innermost().0.clone()));
        }
        field
    }

    fn cast(&mut self, ty: &LogicalType) {
        let from = &self.column().ty;
        // A numeric already arrives as the nearest thing, but its stand-in type says nothing.
        if from == ty && !self.open_decimal {
            return;
        }
        // Only a JSON null becomes a NULL.
        let not_null = self.column().not_null && *from != LogicalType::Json;
        let value = &self.expression;
        self.expression = match (from, ty) {
            // The bytes as they are stored, which is the way out for text that isn't valid.
            (LogicalType::Text, LogicalType::Bytes) => format!("convert_to({value}::text, getdatabaseencoding())"),
            _ if *ty.innermost().0 == LogicalType::TimeTz => {
                format!("{value}::{}::{}", cast_name(ty), cast_name(&LogicalType::Text.nested(ty.innermost().1)))
            }
            _ => format!("{value}::{}", cast_name(ty)),
        };
        self.decoding = Decoding {
            column: Column { not_null, ..Column::new(&self.attribute.name, ty.clone()) },
            text: TextForm::Plain,
        };
        (self.is_cast, self.open_decimal, self.on_pages, self.note) = (true, false, false, None);
    }
}

/// The attributes that `--columns` and `--exclude` leave.
pub fn choose<'a>(attributes: &'a [Attribute], options: &CopyOptions) -> Result<Vec<&'a Attribute>> {
    let names: Vec<_> = attributes.iter().map(|attribute| &attribute.name).collect();
    let mut chosen: Vec<usize> = match &options.columns[..] {
        [] => (0..names.len()).collect(),
        columns => columns.iter().map(|column| column.require(&names, "--columns")).collect::<Result<_>>()?,
    };
    if let Some(repeated) = chosen.iter().enumerate().find(|&(place, index)| chosen[..place].contains(index)) {
        return Err(Error::usage(format!("--columns names {} twice", quote_ident(names[*repeated.1]))));
    }
    let excluded: Vec<_> = options.exclude.iter().filter_map(|column| column.find(&names)).collect();
    chosen.retain(|index| !excluded.contains(index));
    if chosen.is_empty() {
        return Err(Error::refused("there are no columns to copy"));
    }
    Ok(chosen.into_iter().map(|index| &attributes[index]).collect())
}

pub fn fields(chosen: &[&Attribute], types: &Types, options: &CopyOptions, money_scale: u8) -> Vec<Field> {
    let names: Vec<_> = chosen.iter().map(|attribute| &attribute.name).collect();
    let field = |(index, attribute): (usize, &&Attribute)| {
        let mut field = Field::new(attribute, types, money_scale);
        if let Some(cast) = options.casts.iter().rfind(|cast| cast.column.find(&names) == Some(index)) {
            field.cast(&cast.ty);
            field.asked = Some(cast.ty.clone());
        }
        field
    };
    chosen.iter().enumerate().map(field).collect()
}

pub fn select_list(fields: &[Field]) -> String {
    fields.iter().map(|field| field.expression.as_str()).collect::<Vec<_>>().join(", ")
}
