//! The columns of a select list: what `*` and `COLUMNS` stand for, and a name of its own for each.

use std::collections::HashMap;

use datafusion::common::{not_impl_err, plan_datafusion_err};
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident,
    ObjectNamePart, RenameSelectItem, SelectItem, SelectItemQualifiedWildcardKind, Spanned,
    WildcardAdditionalOptions,
};
use datafusion::sql::sqlparser::tokenizer::Span;
use regex::Regex;

use super::columns::{Column, Match, Numbers, Role, Scope};
use super::expressions::{Alias, Clause};
use super::resolver::Resolver;
use crate::cancellation;
use crate::syntax::names::{bare, call_of, each_expression, mistake, normal, quoted};

/// A select list, as far as it has been resolved.
#[derive(Default)]
pub(super) struct Outputs {
    pub(super) scope: Scope,
    pub(super) aliases: Vec<Alias>,
    /// The names that stand for several values.
    pub(super) ambiguous: Vec<String>,
    items: Vec<SelectItem>,
    numbers: Numbers,
    /// For each name, the table of each column that has it, and whether that is an alias.
    taken: HashMap<String, Vec<(Option<String>, bool)>>,
}

impl Resolver<'_> {
    /// The innermost scope has the rows.
    pub(super) fn outputs(&mut self, items: &mut Vec<SelectItem>) -> Result<Outputs> {
        let mut outputs = Outputs::default();
        for item in std::mem::take(items) {
            cancellation::check()?;
            match item {
                SelectItem::UnnamedExpr(value) => self.value(value, None, &mut outputs)?,
                SelectItem::ExprWithAlias { expr, alias } => {
                    self.value(expr, Some(alias), &mut outputs)?
                }
                SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)
                    if !self.rows().is_open =>
                {
                    self.wildcard(item, &mut outputs)?
                }
                other => {
                    outputs.scope.is_open = true;
                    outputs.items.push(other);
                }
            }
        }
        *items = std::mem::take(&mut outputs.items);
        Ok(outputs)
    }

    pub(super) fn rows(&self) -> &Scope {
        self.scopes.last().expect("a SELECT has a scope")
    }

    fn value(
        &mut self,
        mut value: Expr,
        alias: Option<Ident>,
        outputs: &mut Outputs,
    ) -> Result<()> {
        // The analyst wrote only those aliases that have a place in the statement.
        let is_unnamed = alias.as_ref().is_none_or(|it| it.span == Span::empty());
        if let Some(columns) = self.picked_columns(&mut value)? {
            for column in columns {
                let mut one = self.copier.copy(&value)?;
                each_expression(&mut one, |part| {
                    if call_of(part, "columns").is_some() {
                        *part = column.reference();
                    }
                    Ok(())
                })?;
                let name = alias.clone().filter(|_| !is_unnamed);
                self.value(one, name.or(Some(quoted(&column.name))), outputs)?;
            }
            return Ok(());
        }

        let nickname = nickname(&value).filter(|_| is_unnamed);
        self.expressions(&mut value, Clause::Rows, &outputs.aliases)?;
        let source = match &value {
            Expr::Identifier(name) => self.column(std::slice::from_ref(name), Match::Exactly, 1)?,
            Expr::CompoundIdentifier(path) => {
                let found = self.column(path, Match::Exactly, 1)?;
                found.filter(|(_, length)| *length == path.len())
            }
            _ => None,
        };
        let source = source.map(|(column, _)| column);
        match (alias, source) {
            (None, Some(column))
                if !column
                    .nicknames
                    .iter()
                    .any(|it| Some(it) == nickname.as_ref()) =>
            {
                outputs.add(column, value, false)
            }
            (alias, source) => {
                let name = alias.as_ref().map(normal).or(nickname.clone());
                let column = Column {
                    nicknames: nickname.into_iter().collect(),
                    fields: source.map(|it| it.fields).unwrap_or_default(),
                    ..Column::named(name.unwrap_or_default())
                };
                outputs.add(column, value, true);
            }
        }
        Ok(())
    }

    /// What `COLUMNS(*)` or `COLUMNS('pattern')` picks, if the expression has one.
    pub(super) fn picked_columns(&self, value: &mut Expr) -> Result<Option<Vec<Column>>> {
        let mut choices = Vec::new();
        each_expression(value, |part| {
            match part {
                // Any in there are its own.
                Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. } => {
                    choices.clear()
                }
                _ => choices.extend(call_of(part, "columns").map(|call| call.args.clone())),
            }
            Ok(())
        })?;
        choices.dedup();
        let choice = match &mut choices[..] {
            [] => return Ok(None),
            [FunctionArguments::List(list)] if !self.rows().is_open => &mut list.args[..],
            _ => &mut [],
        };
        let mut columns: Vec<_> = self.rows().all(None).cloned().collect();
        match choice {
            [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] => {}
            [FunctionArg::Unnamed(FunctionArgExpr::WildcardWithOptions(options))]
                if options.opt_replace.is_none()
                    && options.opt_rename.is_none()
                    && options.opt_ilike.is_none() =>
            {
                leave_out(&mut columns, options)?
            }
            [FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(literal)))]
                if let Some(pattern) = literal.clone().into_string() =>
            {
                let pattern =
                    Regex::new(&pattern).map_err(|error| plan_datafusion_err!("{error}"))?;
                columns.retain(|it| pattern.is_match(&it.name));
            }
            _ => return not_impl_err!("COLUMNS of anything but one * or one pattern"),
        }
        match columns[..] {
            [] => Err(mistake("COLUMNS matches no column", value.span())),
            _ => Ok(Some(columns)),
        }
    }

    fn wildcard(&mut self, item: SelectItem, outputs: &mut Outputs) -> Result<()> {
        let (table, mut options) = match item {
            SelectItem::Wildcard(options) => (None, options),
            SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(name),
                options,
            ) => (
                name.0.last().and_then(ObjectNamePart::as_ident).cloned(),
                options,
            ),
            other => return not_impl_err!("{other}"),
        };
        if options.opt_ilike.is_some() || options.opt_alias.is_some() {
            return not_impl_err!("* ILIKE, or * AS");
        }
        let mut columns: Vec<_> = self.rows().all(table.as_ref()).cloned().collect();
        if columns.is_empty() {
            let cause = match &table {
                Some(table) => format!("no table is named {table} here"),
                None => "SELECT * needs a table".to_owned(),
            };
            return Err(mistake(
                cause,
                table.map_or(options.wildcard_token.0.span, |it| it.span),
            ));
        }
        if table.is_some() {
            columns.iter_mut().for_each(|it| it.role = Role::Plain);
        }
        leave_out(&mut columns, &mut options)?;

        let scope = Scope::of(columns);
        let mut replaced = HashMap::new();
        for mut item in options.opt_replace.into_iter().flat_map(|it| it.items) {
            self.expressions(&mut item.expr, Clause::Rows, &[])?;
            replaced.insert(required(&scope, &mut item.column_name)?, item.expr);
        }
        let mut renamed = HashMap::new();
        for mut item in match options.opt_rename {
            Some(RenameSelectItem::Single(item)) => vec![item],
            Some(RenameSelectItem::Multiple(items)) => items,
            None => Vec::new(),
        } {
            renamed.insert(required(&scope, &mut item.ident)?, normal(&item.alias));
        }
        for column in scope.columns {
            match (replaced.remove(&column.name), renamed.remove(&column.name)) {
                (None, None) => {
                    let value = self.copier.copy(&column.reference())?;
                    outputs.add(column, value, false)
                }
                (value, name) => {
                    let value = value.unwrap_or_else(|| column.reference());
                    outputs.add(Column::named(name.unwrap_or(column.name)), value, true);
                }
            }
        }
        Ok(())
    }
}

/// The spelling of a name that must be among these columns.
fn required(scope: &Scope, name: &mut Ident) -> Result<String> {
    match scope.respell(name)? {
        Some(column) => Ok(column.name.clone()),
        None => Err(mistake(
            format_args!("there is no column named {name}"),
            name.span,
        )),
    }
}

fn leave_out(columns: &mut Vec<Column>, options: &mut WildcardAdditionalOptions) -> Result<()> {
    let excluded = match options.opt_exclude.take() {
        Some(ExcludeSelectItem::Single(name)) => vec![name],
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => Vec::new(),
    };
    let parts = |name: Vec<ObjectNamePart>| {
        name.iter()
            .filter_map(|it| it.as_ident().cloned())
            .collect()
    };
    let mut paths: Vec<Vec<Ident>> = excluded.into_iter().map(|it| parts(it.0)).collect();
    if let Some(except) = options.opt_except.take() {
        let names = [except.first_element]
            .into_iter()
            .chain(except.additional_elements);
        paths.extend(names.map(|name| vec![name]));
    }
    let all = Scope::of(columns.clone());
    for mut path in paths {
        let Some(mut name) = path.pop() else { continue };
        let among = Scope::of(all.all(path.last()).cloned());
        let name = required(&among, &mut name)?;
        columns
            .retain(|it| it.name != name || among.columns.iter().all(|one| one.table != it.table));
    }
    Ok(())
}

/// What PostgreSQL calls an expression that has no alias.
fn nickname(value: &Expr) -> Option<String> {
    match value {
        Expr::Identifier(name) => Some(normal(name)),
        Expr::CompoundIdentifier(path) => path.last().map(normal),
        Expr::Function(call) => bare(&call.name),
        Expr::Cast { expr, .. } | Expr::Nested(expr) => nickname(expr),
        _ => None,
    }
}

impl Outputs {
    /// DataFusion lets two columns have one name only if they are of two tables.
    fn add(&mut self, mut column: Column, value: Expr, is_alias: bool) {
        if column.role == Role::Merged {
            column.table = None;
        }
        column.role = Role::Plain;
        let others = self.taken.get(&column.name).map_or(&[][..], Vec::as_slice);
        let clashes = |(table, _): &(Option<_>, _)| {
            table.is_none() || column.table.is_none() || *table == column.table
        };
        let is_renamed = others.iter().any(clashes);
        if is_renamed {
            if is_alias || others.iter().any(|(_, is_alias)| *is_alias) {
                self.ambiguous.push(column.name.clone());
            }
            column.table = None;
            column.name = self
                .numbers
                .unused(&column.name, |it| self.taken.contains_key(it));
        }
        let entry = self.taken.entry(column.name.clone()).or_default();
        entry.push((column.table.clone(), is_alias));
        self.items.push(match is_alias || is_renamed {
            true => {
                let alias = quoted(&column.name);
                self.aliases.push(Alias {
                    column: column.clone(),
                    value: value.clone(),
                });
                SelectItem::ExprWithAlias { expr: value, alias }
            }
            false => SelectItem::UnnamedExpr(value),
        });
        self.scope.columns.push(column);
    }
}
