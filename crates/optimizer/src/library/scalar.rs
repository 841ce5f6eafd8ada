//! The forms of one name, as a function of DataFusion's.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, new_empty_array};
use datafusion::arrow::compute::{cast, cast_with_options, concat};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::format::DEFAULT_CAST_OPTIONS;
use datafusion::common::{DFSchema, ScalarValue, plan_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    ColumnarValue, DocSection, Documentation, Expr, ExprSchemable, ReturnFieldArgs,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::form::{Kind, Overload};
use super::row::Row;
use crate::cancellation;

#[derive(Debug)]
pub(super) struct Scalar {
    name: &'static str,
    overloads: &'static [Overload],
    /// DataFusion's function of this name.
    built_in: Option<Arc<ScalarUDF>>,
    signature: Signature,
    documentation: Documentation,
}

/// Who answers a call.
enum Choice<'a> {
    Ours(&'a Overload),
    BuiltIn(&'a Arc<ScalarUDF>),
    /// Ours for a picture, and DataFusion's for a pattern with `%`. The types are DataFusion's.
    ByPattern(&'a Overload, &'a Arc<ScalarUDF>),
}

/// DataFusion's own function, if that is what a call comes to. Its optimizer knows more of those.
pub(crate) fn built_in_for(
    call: &ScalarFunction,
    schema: &DFSchema,
) -> Result<Option<Arc<ScalarUDF>>> {
    let Some(ours) = call.func.inner().downcast_ref::<Scalar>() else {
        return Ok(None);
    };
    let types = call.args.iter().map(|argument| argument.get_type(schema));
    Ok(match ours.choose(&types.collect::<Result<Vec<_>>>()?)? {
        Choice::BuiltIn(function) => Some(function.clone()),
        _ => None,
    })
}

impl Scalar {
    pub(super) fn new(
        name: &'static str,
        overloads: &'static [Overload],
        built_in: Option<Arc<ScalarUDF>>,
    ) -> Self {
        let mut signature = Signature::user_defined(Volatility::Immutable);
        if let Some(function) = &built_in {
            signature.parameter_names = function.signature().parameter_names.clone();
        }
        let form = overloads[0].form;
        let documentation = built_in.as_ref().and_then(|it| it.documentation().cloned());
        Self {
            name,
            overloads,
            built_in,
            signature,
            documentation: documentation.unwrap_or_else(|| {
                Documentation::builder(DocSection::default(), form.about, form.usage).build()
            }),
        }
    }

    fn choose(&self, types: &[DataType]) -> Result<Choice<'_>> {
        let ours = self.overloads.iter().find(|it| it.takes(types));
        Ok(match (ours, &self.built_in) {
            (Some(ours), None) => Choice::Ours(ours),
            (Some(ours), Some(other)) if ours.form.takes_picture => Choice::ByPattern(ours, other),
            (Some(ours), Some(_)) if !types[0].is_null() => Choice::Ours(ours),
            (_, Some(other)) => Choice::BuiltIn(other),
            (None, None) => return Err(self.mismatch()),
        })
    }

    fn mismatch(&self) -> DataFusionError {
        plan_datafusion_err!("{} does not take these types", self.name)
    }
}

fn types_of(fields: &[FieldRef]) -> Vec<DataType> {
    fields.iter().map(|it| it.data_type().clone()).collect()
}

impl ScalarUDFImpl for Scalar {
    fn name(&self) -> &str {
        self.built_in.as_ref().map_or(self.name, |it| it.name())
    }

    fn aliases(&self) -> &[String] {
        self.built_in.as_ref().map_or(&[], |it| it.aliases())
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        match &self.built_in {
            Some(function) => function.schema_name(arguments),
            None => {
                let names = arguments.iter().map(|it| it.schema_name().to_string());
                Ok(format!(
                    "{}({})",
                    self.name,
                    names.collect::<Vec<_>>().join(",")
                ))
            }
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        match self.choose(types)? {
            Choice::Ours(_) => Ok(types.to_vec()),
            Choice::BuiltIn(function) | Choice::ByPattern(_, function) => {
                let field = |kind: &DataType| Arc::new(Field::new("", kind.clone(), true));
                let fields: Vec<_> = types.iter().map(field).collect();
                Ok(types_of(&fields_with_udf(&fields, function.as_ref())?))
            }
        }
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        match self.choose(types)? {
            Choice::Ours(ours) => Ok(ours.result(types)),
            Choice::BuiltIn(function) | Choice::ByPattern(_, function) => {
                function.return_type(types)
            }
        }
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let types = types_of(call.arg_fields);
        match self.choose(&types)? {
            Choice::Ours(ours) => Ok(Field::new(self.name(), ours.result(&types), true).into()),
            Choice::BuiltIn(function) | Choice::ByPattern(_, function) => {
                function.return_field_from_args(call)
            }
        }
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match self.choose(&types_of(&call.arg_fields))? {
            Choice::Ours(ours) => run(ours, &call),
            Choice::BuiltIn(function) => function.invoke_with_args(call),
            Choice::ByPattern(ours, function) => by_pattern(ours, function, call),
        }
    }

    fn with_updated_config(&self, config: &ConfigOptions) -> Option<ScalarUDF> {
        let updated = self
            .built_in
            .as_ref()?
            .inner()
            .with_updated_config(config)?;
        Some(Self::new(self.name, self.overloads, Some(Arc::new(updated))).into())
    }

    fn documentation(&self) -> Option<&Documentation> {
        Some(&self.documentation)
    }
}

fn by_pattern(
    ours: &Overload,
    built_in: &ScalarUDF,
    call: ScalarFunctionArgs,
) -> Result<ColumnarValue> {
    let patterns = cast(&column(&call.args[1])?, &DataType::Utf8)?;
    let patterns = || patterns.as_string::<i32>().iter().flatten();
    if patterns().all(|pattern| pattern.contains('%')) {
        return built_in.invoke_with_args(call);
    }
    if !patterns().any(|pattern| pattern.contains('%')) {
        return run(ours, &call)?.cast_to(call.return_type(), None);
    }
    let arrays = ColumnarValue::values_to_arrays(&call.args)?;
    let one_row = |index| {
        let cell = |array: &ArrayRef| ColumnarValue::Array(array.slice(index, 1));
        let call = ScalarFunctionArgs {
            args: arrays.iter().map(cell).collect(),
            number_rows: 1,
            ..call.clone()
        };
        by_pattern(ours, built_in, call)?.into_array(1)
    };
    let rows = (0..call.number_rows).map(one_row);
    let rows = rows.collect::<Result<Vec<_>>>()?;
    let rows: Vec<&dyn Array> = rows.iter().map(AsRef::as_ref).collect();
    Ok(concat(&rows)?.into())
}

/// A constant becomes a column of one value.
fn column(argument: &ColumnarValue) -> Result<ArrayRef> {
    argument.to_array(1)
}

fn run(overload: &Overload, call: &ScalarFunctionArgs) -> Result<ColumnarValue> {
    let types = types_of(&call.arg_fields);
    let result = overload.result(&types);
    let is_constant = |argument: &ColumnarValue| matches!(argument, ColumnarValue::Scalar(_));
    let is_constant = call.args.iter().all(is_constant);
    if call.number_rows == 0 && !is_constant {
        return Ok(new_empty_array(&result).into());
    }

    let mut row = read(overload, &call.args)?;
    let null = ScalarValue::try_from(&result)?;
    let mut values = Vec::new();
    for index in 0..if is_constant { 1 } else { call.number_rows } {
        cancellation::check()?;
        row.index = index;
        let is_unknown = |at| row.is_null(at) && overload.parameter(at) != Kind::Any;
        let value = match (0..row.count()).any(is_unknown) {
            true => ScalarValue::Null,
            false => (overload.form.body)(&row)?,
        };
        values.push(if value.is_null() { null.clone() } else { value });
    }
    Ok(match is_constant {
        true => values.swap_remove(0).into(),
        false => ScalarValue::iter_to_array(values)?.into(),
    })
}

/// Casts the arguments to what the body reads. A timestamp beside one that has a zone is read in it.
fn read(overload: &Overload, arguments: &[ColumnarValue]) -> Result<Row> {
    let zone = arguments.iter().find_map(|it| match it.data_type() {
        DataType::Timestamp(_, zone) => zone,
        _ => None,
    });
    let mut columns = Vec::new();
    for (position, argument) in arguments.iter().enumerate() {
        let kind = overload.parameter(position);
        let wanted = match kind.read_as(&argument.data_type()) {
            DataType::Timestamp(unit, _) if kind != Kind::Any => {
                DataType::Timestamp(unit, zone.clone())
            }
            other => other,
        };
        let values = column(argument)?;
        columns.push(cast_with_options(&values, &wanted, &DEFAULT_CAST_OPTIONS)?);
    }
    Ok(Row::new(columns, zone.map(|it| it.parse()).transpose()?))
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.built_in == other.built_in
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
