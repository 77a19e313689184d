//! Finds the fields of a struct whatever their case, and the keys of a map whatever their width.

use arrow::datatypes::{DataType, Field};
use datafusion::common::{Column, DFSchema, ScalarValue, TableReference};
use datafusion::error::Result;
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawFieldAccessExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess};

#[derive(Debug)]
pub(crate) struct StructFields;

fn child<'a>(parent: &'a DataType, name: &str) -> Option<&'a Field> {
    let DataType::Struct(fields) = parent else {
        return None;
    };
    let exact = fields.iter().find(|field| field.name() == name);
    exact
        .or_else(|| {
            fields
                .iter()
                .find(|field| field.name().eq_ignore_ascii_case(name))
        })
        .map(AsRef::as_ref)
}

impl ExprPlanner for StructFields {
    fn plan_field_access(
        &self,
        mut access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        if let GetFieldAccess::NamedStructField {
            name: ScalarValue::Utf8(Some(name)),
        } = &mut access.field_access
            && let Ok(parent) = access.expr.get_type(schema)
            && let Some(field) = child(&parent, name)
        {
            name.clone_from(field.name());
        }
        if let GetFieldAccess::ListIndex { key } = &mut access.field_access
            && let Expr::Literal(value, _) = &mut **key
            && let Ok(DataType::Map(entry, _)) = access.expr.get_type(schema)
            && let DataType::Struct(pair) = entry.data_type()
            && value.data_type().is_integer()
            && pair[0].data_type().is_numeric()
        {
            *value = value.cast_to(pair[0].data_type())?;
        }
        Ok(PlannerResult::Original(access))
    }

    fn plan_compound_identifier(
        &self,
        column: &Field,
        qualifier: Option<&TableReference>,
        names: &[String],
    ) -> Result<PlannerResult<Vec<Expr>>> {
        let mut expr = Expr::Column(Column::new(qualifier.cloned(), column.name()));
        let mut field = Some(column);
        for name in names {
            field = field.and_then(|parent| child(parent.data_type(), name));
            expr = expr.field(field.map_or(name, Field::name).as_str());
        }
        Ok(PlannerResult::Planned(expr))
    }
}
