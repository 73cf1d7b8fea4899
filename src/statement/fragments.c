/*
 * fragments.c
 *		Pieces of SQL that the steps of both MERGE and REPLACE are made of.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_operator.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "statement/fragments.h"

SqlText *
sql_start_step(const Statement *statement, const Shape *shape)
{
	SqlText *sql = sql_text_create(statement->text);

	if (shape->needs_with)
		sql_add_range(sql, "", statement->with, "\n");
	return sql;
}

void
sql_add_insert_into(SqlText *sql, const Statement *statement)
{
	TokenRange name = statement->target;

	name.end -= statement->has_bare_alias ? 1 : 0;
	sql_add_range(sql, "INSERT INTO ", name, "");
	sql_add_range(sql, " AS ", (TokenRange){name.end, statement->target.end}, "");
}

void
sql_add_query_item(SqlText *sql, const Statement *statement)
{
	sql_add_range(sql, "(", statement->source, ") AS ");
	sql_add_range(sql, "", statement->source_alias, "");
	if (range_is_empty(statement->source_alias))
		sql_add(sql, "backfill_query");
}

void
sql_add_inserted_columns(SqlText *sql, const List *columns, bool overrides)
{
	sql_add(sql, "(");
	sql_add_list(sql, columns);
	sql_add(sql, overrides ? ") OVERRIDING SYSTEM VALUE " : ") ");
}

void
sql_add_list(SqlText *sql, const List *items)
{
	ListCell *cell;

	foreach (cell, items)
		sql_add(sql, "%s%s", cell == list_head(items) ? "" : ", ", (const char *) lfirst(cell));
}

const char *
key_operator(const Key *key, const char *name)
{
	HeapTuple row;
	Oid schema;

	if (OperatorIsVisible(key->equality))
		return name;
	row = SearchSysCache1(OPEROID, ObjectIdGetDatum(key->equality));
	if (!HeapTupleIsValid(row))
		elog(ERROR, "cache lookup failed for operator %u", key->equality);
	schema = ((Form_pg_operator) GETSTRUCT(row))->oprnamespace;
	ReleaseSysCache(row);
	return psprintf("OPERATOR(%s.%s)", quote_identifier(get_namespace_name(schema)), name);
}

static void
add_bound(SqlText *sql, Execution *execution, const KeyValues *values, const char *operator,
		  Datum value, int *param)
{
	if (*param == 0)
		*param = execution_bind(execution, values->type, &(NullableDatum){.value = value});
	sql_add(sql, " AND %s %s $%d", values->key->column, key_operator(values->key, operator),
			*param);
}

void
sql_add_narrowing(SqlText *sql, Execution *execution, KeyValues *values)
{
	if (values->key->column == NULL || values->unknown)
		return;
	if (!values->any_value)
		sql_add(sql, " AND false");
	else if (!values->several)
		add_bound(sql, execution, values, "=", values->least, &values->least_param);
	else if (values->key->ranged)
	{
		add_bound(sql, execution, values, ">=", values->least, &values->least_param);
		add_bound(sql, execution, values, "<=", values->greatest, &values->greatest_param);
	}
}

/*
 * The planner cannot see the conditions that selected the stored rows. So bound the target by the
 * keys that those rows have, which lets it use indexes and prune partitions.
 */
void
sql_add_key_narrowing(SqlText *sql, Execution *execution, SourceRows *rows)
{
	for (int i = 0; i < list_length(rows->layout->keys); i++)
	{
		if (!(rows->keys[i].key->nulls_match && rows->keys[i].any_null))
			sql_add_narrowing(sql, execution, &rows->keys[i]);
	}
}
