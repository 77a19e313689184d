//! DataFusion names a column after its expression and refuses a name twice, which would rule out
//! `INSERT .. SELECT id, NULL, NULL`. Repeats are named by their position instead, as in Hive.

use std::collections::HashSet;

use datafusion::sql::sqlparser::ast::{Expr, Ident, SelectItem};

pub(super) fn name_repeats(items: &mut [SelectItem]) {
    let mut seen = HashSet::new();
    let mut needs_name = |item: &SelectItem| match item {
        SelectItem::UnnamedExpr(expr) => match named_after(expr) {
            // All subqueries have one name.
            Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. } => true,
            Expr::AnyOp { right, .. } | Expr::AllOp { right, .. }
                if matches!(**right, Expr::Subquery(_)) =>
            {
                true
            }
            expr => !seen.insert(expr.to_string()),
        },
        _ => false,
    };
    for (index, item) in items.iter_mut().enumerate() {
        if needs_name(item)
            && let SelectItem::UnnamedExpr(expr) = item
        {
            *item = SelectItem::ExprWithAlias {
                expr: expr.clone(),
                alias: Ident::new(format!("_c{index}")),
            };
        }
    }
}

fn named_after(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) | Expr::Cast { expr: inner, .. } = expr {
        expr = inner;
    }
    expr
}
