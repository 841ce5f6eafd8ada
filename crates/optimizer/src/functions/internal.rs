//! What all our scalar functions share. They have no state, so a worker finds each by its name.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

/// What each one's name starts with.
pub(crate) const PREFIX: &str = "$";

type Preimage = fn(&Expr, &Expr, &SimplifyContext) -> Option<PreimageResult>;

/// Its result is null where its first argument is. Its arguments are never coerced.
#[derive(Debug)]
pub(crate) struct Internal {
    name: &'static str,
    returns: fn(&[DataType]) -> DataType,
    run: fn(ScalarFunctionArgs) -> Result<ColumnarValue>,
    preimage: Option<Preimage>,
    is_strict: bool,
    is_volatile: bool,
}

#[derive(Debug)]
struct Udf(&'static Internal);

impl Internal {
    pub(super) const fn new(
        name: &'static str,
        returns: fn(&[DataType]) -> DataType,
        run: fn(ScalarFunctionArgs) -> Result<ColumnarValue>,
    ) -> Self {
        Self {
            name,
            returns,
            run,
            preimage: None,
            is_strict: false,
            is_volatile: false,
        }
    }

    /// Says that any null argument gives null, which lets an outer join become an inner one.
    pub(super) const fn strict(self) -> Self {
        Self {
            is_strict: true,
            ..self
        }
    }

    /// Says that it takes no argument, and may give another value each time.
    pub(super) const fn volatile(self) -> Self {
        Self {
            is_volatile: true,
            ..self
        }
    }

    /// Lets a comparison with a literal become a range of the function's one argument.
    pub(super) const fn with_preimage(self, preimage: Preimage) -> Self {
        Self {
            preimage: Some(preimage),
            ..self
        }
    }

    pub(crate) fn call(&'static self, arguments: impl Into<Vec<Expr>>) -> Expr {
        Expr::ScalarFunction(ScalarFunction::new_udf(self.udf(), arguments.into()))
    }

    pub(crate) fn udf(&'static self) -> Arc<ScalarUDF> {
        Arc::new(Udf(self).into())
    }
}

pub(super) fn first_type(types: &[DataType]) -> DataType {
    types[0].clone()
}

/// The first `N` arguments, as arrays of one length.
pub(super) fn arrays<const N: usize>(call: &ScalarFunctionArgs) -> Result<[ArrayRef; N]> {
    let arrays = ColumnarValue::values_to_arrays(&call.args[..N])?;
    Ok(std::array::from_fn(|index| arrays[index].clone()))
}

impl ScalarUDFImpl for Udf {
    fn name(&self) -> &str {
        self.0.name
    }

    fn signature(&self) -> &Signature {
        static ANY: LazyLock<Signature> =
            LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
        static VOLATILE: LazyLock<Signature> =
            LazyLock::new(|| Signature::nullary(Volatility::Volatile));
        if self.0.is_volatile { &VOLATILE } else { &ANY }
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok((self.0.returns)(types))
    }

    fn is_strict(&self) -> bool {
        self.0.is_strict
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        (self.0.run)(call)
    }

    fn preimage(
        &self,
        arguments: &[Expr],
        literal: &Expr,
        context: &SimplifyContext,
    ) -> Result<PreimageResult> {
        let range = self
            .0
            .preimage
            .and_then(|preimage| preimage(&arguments[0], literal, context));
        Ok(range.unwrap_or(PreimageResult::None))
    }
}

impl PartialEq for Udf {
    fn eq(&self, other: &Self) -> bool {
        self.0.name == other.0.name
    }
}

impl Eq for Udf {}

impl Hash for Udf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.name.hash(state);
    }
}
