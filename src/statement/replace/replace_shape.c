/*
 * replace_shape.c
 *		Which columns a REPLACE fills, and which keys select its old rows.
 *
 * Rows are stored as they will be inserted, after their casts, so that keys and predicates see the
 * same values on a rerun as the target does. The condition of ON is about the query's own rows, as
 * that of a MERGE is, so for it a value that a cast may change is also stored as it was read.
 */
#include "postgres.h"

#include "access/table.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_collate.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "statement/fragments.h"
#include "statement/replace/replace.h"

/* A stored column: one of the target's, and how its value is found from a source row. */
typedef struct StoredColumn
{
	const FormData_pg_attribute *column;
	Node *value;
} StoredColumn;

static List *
target_column_names(const Statement *statement, TupleDesc target, bool only_writable)
{
	List *names = NIL;

	for (int i = 0; i < target->natts; i++)
	{
		FormData_pg_attribute *column = TupleDescAttr(target, i);

		if (only_writable ? column_is_writable(column, statement->overrides)
						  : !column->attisdropped)
			names = lappend(names, NameStr(column->attname));
	}
	return names;
}

static List *
names_by_name(const Statement *statement, TupleDesc target, TupleDesc source)
{
	List *names = NIL;

	for (int i = 0; i < source->natts; i++)
	{
		char *name = NameStr(TupleDescAttr(source, i)->attname);

		if (column_find(target, name) < 0)
			ereport(ERROR, (errcode(ERRCODE_UNDEFINED_COLUMN),
							errmsg("column \"%s\" of relation \"%s\" does not exist", name,
								   statement->relation->relname),
							errdetail("With BY NAME, each column of the query fills the column "
									  "of that name."),
							statement_errposition(statement, statement->source.first)));
		names = lappend(names, name);
	}
	return names;
}

List *
replace_column_names(const Statement *statement, TupleDesc target, TupleDesc source)
{
	int count = source->natts;
	List *names = NIL;
	ListCell *cell;

	foreach (cell, statement->columns)
		names = lappend(names, pstrdup(token_at(statement->text->tokens, lfirst_int(cell))->value));
	if (names != NIL)
		return names;
	if (statement->by_name)
		return names_by_name(statement, target, source);

	/* SELECT * from a table like the target brings values for the generated columns too. */
	names = target_column_names(statement, target, false);
	return list_length(names) == count
			   ? names
			   : list_truncate(target_column_names(statement, target, true), count);
}

/* An ordinary INSERT has the messages for a wrong name, number or type of columns. */
static void
analyze_as_insert(const Execution *execution, const List *names)
{
	const Statement *statement = execution->statement;
	SqlText *sql = sql_text_create(statement->text);
	ListCell *cell;

	if (names == NIL)
		ereport(ERROR, (errcode(ERRCODE_SYNTAX_ERROR), errmsg("the query fills no column"),
						statement_errposition(statement, statement->source.first)));
	sql_add_range(sql, "", statement->with, " ");
	sql_add_insert_into(sql, statement);
	sql_add(sql, " (");
	if (statement->columns != NIL)
		sql_add_range(
			sql, "",
			(TokenRange){linitial_int(statement->columns), llast_int(statement->columns) + 1}, "");
	else
	{
		foreach (cell, names)
			sql_add(sql, "%s%s", cell == list_head(names) ? "" : ", ",
					quote_identifier(lfirst(cell)));
	}
	sql_add_range(sql, ") ", statement->source, "");
	analyze_once(sql, &execution->bindings);
}

static Node *
through_text(Expr *input, Oid type)
{
	CoerceViaIO *cast = makeNode(CoerceViaIO);

	cast->arg = input;
	cast->resulttype = type;
	cast->coerceformat = COERCE_IMPLICIT_CAST;
	cast->location = -1;
	return (Node *) cast;
}

/* As in the parser, only an interval is read with its modifier: '1' is a day in "interval day". */
static Node *
read_as_literal(Expr *input, const FormData_pg_attribute *column)
{
	int32 modifier = column->atttypmod;
	Oid type = getBaseTypeAndTypmod(column->atttypid, &modifier);
	List *arguments;

	if (type != INTERVALOID)
		return through_text(input, type);
	arguments = list_make3(
		through_text(input, CSTRINGOID),
		makeConst(OIDOID, -1, InvalidOid, sizeof(Oid), ObjectIdGetDatum(type), false, true),
		makeConst(INT4OID, -1, InvalidOid, sizeof(int32), Int32GetDatum(modifier), false, true));
	return (Node *) makeFuncExpr(F_INTERVAL_IN, type, arguments, InvalidOid, InvalidOid,
								 COERCE_EXPLICIT_CALL);
}

static Node *
converted(TupleDesc source, int i, const FormData_pg_attribute *column)
{
	Var *input = column_variable(source, i);
	Node *value = column_assign(column, (Node *) input);

	/*
	 * analyze_as_insert accepted this value although no assignment cast exists. So it is an untyped
	 * literal, which became text when the query was analysed on its own.
	 */
	if (value == NULL)
		value = column_assign(column, read_as_literal((Expr *) input, column));
	assign_expr_collations(NULL, value);
	return value;
}

static List *
add_stored(List *stored, const FormData_pg_attribute *column, Node *value)
{
	StoredColumn *added = palloc(sizeof(StoredColumn));

	*added = (StoredColumn){.column = column, .value = value};
	return lappend(stored, added);
}

static List *
written_columns(Shape *shape, const Statement *statement, const List *names)
{
	TupleDesc columns = shape->target->columns;
	List *stored = NIL;

	for (int i = 0; i < list_length(names); i++)
	{
		char *name = list_nth(names, i);
		const FormData_pg_attribute *column = TupleDescAttr(columns, column_find(columns, name));
		bool writable = column_is_writable(column, statement->overrides);

		/* To list a generated column by hand is an error, which the INSERT will raise. */
		bool written = statement->columns != NIL || writable;

		shape->filled_columns = lappend(shape->filled_columns, written ? name : NULL);
		shape->may_skip = shape->may_skip && (!written || writable);
		if (!written)
			continue;
		stored = add_stored(stored, column, converted(shape->layout.read, i, column));
		shape->columns = lappend(shape->columns, pstrdup(quote_identifier(name)));
	}
	if (stored == NIL)
		ereport(ERROR, (errcode(ERRCODE_SYNTAX_ERROR), errmsg("the query fills no writable column"),
						statement_errposition(statement, statement->source.first)));
	return stored;
}

static bool
is_stored(const List *stored, const FormData_pg_attribute *column)
{
	ListCell *cell;

	foreach (cell, stored)
	{
		if (((StoredColumn *) lfirst(cell))->column == column)
			return true;
	}
	return false;
}

/* A row can be compared with what would replace it only if its defaults are known beforehand. */
static List *
add_defaults(Shape *shape, List *stored)
{
	Relation relation = table_open(shape->target->relid, NoLock);

	for (int i = 0; shape->may_skip && i < shape->target->columns->natts; i++)
	{
		const FormData_pg_attribute *column = TupleDescAttr(shape->target->columns, i);
		Node *value;

		if (column->attisdropped || column->attgenerated != '\0' || is_stored(stored, column))
			continue;
		value = build_column_default(relation, i + 1);
		if (value == NULL)
			value =
				(Node *) makeNullConst(column->atttypid, column->atttypmod, column->attcollation);
		if (contain_mutable_functions(value))
			shape->may_skip = false;
		else
			stored = add_stored(stored, column, value);
	}
	table_close(relation, NoLock);
	return stored;
}

/* The position of the stored column that is this one of the query, unchanged; or -1. */
static int
find_unchanged(const List *stored, const Var *input)
{
	ListCell *cell;

	foreach (cell, stored)
	{
		const StoredColumn *each = lfirst(cell);

		if (equal(each->value, input) && each->column->attcollation == input->varcollid)
			return foreach_current_index(cell);
	}
	return -1;
}

static List *
add_query_columns(Shape *shape, List *stored)
{
	TupleDesc read = shape->layout.read;
	int number = 0;

	for (int i = 0; i < read->natts; i++)
	{
		Var *input = column_variable(read, i);
		int position = find_unchanged(stored, input);

		if (position < 0)
		{
			FormData_pg_attribute *column = palloc(sizeof(FormData_pg_attribute));

			*column = *TupleDescAttr(read, i);
			do
				namestrcpy(&column->attname, psprintf("backfill_as_read_%d", ++number));
			while (column_find(shape->target->columns, NameStr(column->attname)) >= 0);
			position = list_length(stored);
			stored = add_stored(stored, column, (Node *) input);
		}
		shape->query_columns = lappend_int(shape->query_columns, position);
	}
	return stored;
}

static void
lay_out(RowLayout *layout, const List *stored)
{
	bool alike = list_length(stored) == layout->read->natts;

	layout->stored = CreateTemplateTupleDesc(list_length(stored));
	for (int number = 1; number <= list_length(stored); number++)
	{
		const StoredColumn *each = list_nth(stored, number - 1);
		Expr *value = expression_planner((Expr *) each->value);

		TupleDescInitEntry(layout->stored, number, NameStr(each->column->attname),
						   each->column->atttypid, each->column->atttypmod, 0);
		TupleDescInitEntryCollation(layout->stored, number, each->column->attcollation);
		layout->conversions =
			lappend(layout->conversions, makeTargetEntry(value, number, NULL, false));
		alike = alike && IsA(value, Var) && ((Var *) value)->varattno == number;
	}
	if (alike)
		layout->conversions = NIL;
}

/* NULL if the column is not stored. */
static Key *
make_key(const Shape *shape, const FormData_pg_attribute *column)
{
	int i = column_find(shape->layout.stored, NameStr(column->attname));
	const TypeCacheEntry *type = lookup_type_cache(column->atttypid, TYPECACHE_EQ_OPR);
	Key *key;

	if (i < 0)
		return NULL;
	key = palloc0(sizeof(Key));
	key->value = (Expr *) column_variable(shape->layout.stored, i);
	key->collation = column->attcollation;
	key->equality = type->eq_opr;
	key_set_column(key, shape, column->attnum);
	return key;
}

static Key *
using_key(const Shape *shape, const Statement *statement, int token)
{
	const char *name = token_at(statement->text->tokens, token)->value;
	int i = column_find(shape->target->columns, name);
	Key *key;

	if (i < 0)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_COLUMN),
						errmsg("column \"%s\" of relation \"%s\" does not exist", name,
							   statement->relation->relname),
						statement_errposition(statement, token)));
	key = make_key(shape, TupleDescAttr(shape->target->columns, i));
	if (key == NULL || ((Var *) key->value)->varattno > list_length(shape->columns))
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_COLUMN_REFERENCE),
			 errmsg("key column \"%s\" is not filled by the query", name),
			 TupleDescAttr(shape->target->columns, i)->attidentity == ATTRIBUTE_IDENTITY_ALWAYS &&
					 !statement->overrides
				 ? errhint("To fill an always-identity column, write OVERRIDING SYSTEM VALUE "
						   "before REPLACE.")
				 : errhint("REPLACE WHERE can select rows by a generated or omitted column."),
			 statement_errposition(statement, token)));
	if (!OidIsValid(key->equality))
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_FUNCTION),
						errmsg("key column \"%s\" has type %s, which has no equality operator",
							   name, format_type_be(exprType((Node *) key->value))),
						statement_errposition(statement, token)));
	key->nulls_match = true;
	return key;
}

static bool
reads_only_stored_columns(const Shape *shape, Node *predicate)
{
	List *columns = pull_vars_of_level(predicate, 0);
	ListCell *cell;

	foreach (cell, columns)
	{
		AttrNumber number = lfirst_node(Var, cell)->varattno;

		if (number <= 0 ||
			column_find(shape->layout.stored,
						NameStr(TupleDescAttr(shape->target->columns, number - 1)->attname)) < 0)
			return false;
	}
	return true;
}

/* The start of a DELETE that will have the statement's condition. */
static SqlText *
start_delete(Shape *shape, const Statement *statement, const Query *source)
{
	SqlText *sql;

	shape->needs_with = range_names_with_query(statement, statement->condition, source);
	if (shape->needs_with && !with_is_repeatable(source))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("REPLACE %s cannot read a WITH clause that is volatile or writes",
							   statement->kind == STATEMENT_REPLACE_ON ? "ON" : "WHERE"),
						errhint("Fill a temporary table in an earlier statement."),
						statement_errposition(statement, statement->condition.first)));
	sql = sql_start_step(statement, shape);
	sql_add_range(sql, "DELETE FROM ", statement->target, "");
	return sql;
}

/* In ON t.a = s.a SELECT * FROM source s, the name s is within the query, where ON cannot see it.
 */
static void
hint_at_alias(void *statement)
{
	if (geterrcode() == ERRCODE_UNDEFINED_TABLE &&
		range_is_empty(((const Statement *) statement)->source_alias))
		errhint("To name the query's rows in ON, put the query in parentheses and give it an "
				"alias, as in (SELECT ...) AS s.");
}

/*
 * A run puts the condition within EXISTS, where a column name that both sides have would silently
 * mean the source's. Here it is analysed as a join, which refuses such a name as ambiguous.
 */
static void
study_match(Shape *shape, const Execution *execution, const Query *source)
{
	const Statement *statement = execution->statement;
	SqlText *sql = start_delete(shape, statement, source);
	Bindings bindings = execution->bindings;
	ErrorContextCallback hint = {error_context_stack, hint_at_alias,
								 unconstify(Statement *, statement)};
	Query *join;
	ListCell *cell;

	/* A join would delete by ctid, which is not safe there: see replace_delete_by_values. */
	if (shape->target->foreign)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("REPLACE ON cannot write to a foreign table"),
						errhint("Write REPLACE USING or REPLACE WHERE."),
						statement_errposition(statement, statement->condition.first - 1)));
	source_rows_declare(&bindings, &shape->layout);
	sql_add(sql, " USING ");
	replace_add_query_rows(sql, statement, shape);
	sql_add_range(sql, " WHERE ", statement->condition, "");
	error_context_stack = &hint;
	shape->match = join = analyze_once(sql, &bindings);
	error_context_stack = hint.previous;
	shape->may_skip = shape->may_skip && !contain_volatile_functions(join->jointree->quals);
	shape_find_keys(shape, join, join->jointree->quals);

	/* The keys refer to the query's columns, but will be computed from stored rows: renumber. */
	foreach (cell, shape->layout.keys)
	{
		Var *column = linitial(pull_var_clause((Node *) ((Key *) lfirst(cell))->value, 0));

		column->varattno =
			(AttrNumber) (list_nth_int(shape->query_columns, column->varattno - 1) + 1);
	}
}

static void
study_predicate(Shape *shape, const Execution *execution, const Query *source)
{
	const Statement *statement = execution->statement;
	SqlText *sql = start_delete(shape, statement, source);
	Query *query;

	sql_add_range(sql, " WHERE ", statement->condition, "");
	query = analyze_once(sql, &execution->bindings);
	shape->checks_source = reads_only_stored_columns(shape, query->jointree->quals) &&
						   !range_has_long_name(statement, statement->condition);
	shape->may_skip =
		shape->may_skip && shape->checks_source && !contain_volatile_functions((Node *) query);
}

void
replace_build_shape(Shape *shape, const Execution *execution, const Query *source)
{
	const Statement *statement = execution->statement;
	List *names = replace_column_names(statement, shape->target->columns, shape->layout.read);
	List *stored;
	int compared;
	ListCell *cell;

	analyze_as_insert(execution, names);
	shape->may_skip = shape->may_skip && shape->target->may_skip_replace;
	stored = add_defaults(shape, written_columns(shape, statement, names));
	compared = list_length(stored);
	lay_out(&shape->layout,
			statement->kind == STATEMENT_REPLACE_ON ? add_query_columns(shape, stored) : stored);
	foreach (cell, statement->keys)
		shape->layout.keys =
			lappend(shape->layout.keys, using_key(shape, statement, lfirst_int(cell)));
	if (statement->kind == STATEMENT_REPLACE_WHERE)
		study_predicate(shape, execution, source);
	else if (statement->kind == STATEMENT_REPLACE_ON)
		study_match(shape, execution, source);
	for (int i = 0; shape->may_skip && i < compared; i++)
		shape->diff.values = lappend(shape->diff.values, column_variable(shape->layout.stored, i));
}
