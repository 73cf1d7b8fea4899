/*
 * statements.c
 *		A statement's flow: our own forms as queries that PostgreSQL can analyse, and utilities.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/namespace.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "parser/parse_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "reach/flow.h"
#include "statement/fragments.h"
#include "statement/merge/merge.h"
#include "statement/replace/replace.h"

/* Further tables that a script makes are not followed. */
#define MOST_MADE 100

static int
offset_of(const Flow *flow, int token)
{
	return token_at(flow->statement->text->tokens, token)->start;
}

static SqlText *
start_query(const Flow *flow, const char *command, TokenRange first)
{
	SqlText *sql = sql_text_create(flow->statement->text);

	sql_add_range(sql, "", flow->statement->with, " ");
	sql_add_range(sql, command, first, " ");
	return sql;
}

/* Returns whether it could be analysed. If not, a removal is still noted for the guards. */
static bool
read_query(Flow *flow, const SqlText *sql, Node *raw, const RangeVar *target, QueryRole role)
{
	Query *query = flow_analyze(flow, sql, raw);
	TableScan *scan;
	List *accesses;

	if (query != NULL)
	{
		flow_read_query(flow, NULL, query, role);
		return true;
	}
	scan = flow_read_unanalyzed(flow, sql, raw);
	accesses = list_copy(flow->accesses);
	flow->table = target != NULL ? flow_table_name(InvalidOid, target) : flow->table;
	if (IsA(raw, InsertStmt) && OidIsValid(table_find(target)))
		flow_add_write(flow, table_find(target), true, NIL);
	if (role.is_by_source || IsA(raw, DeleteStmt))
	{
		flow->scans = list_delete_ptr(flow->scans, scan);
		flow_add_removal(flow, scan, role.offset, true)->is_command =
			flow->statement->kind == STATEMENT_PLAIN;
	}
	flow->accesses = accesses;
	return false;
}

/* The target's columns, or NULL if it does not exist. */
static TupleDesc
columns_of(const RangeVar *name)
{
	Oid relid = table_find(name);
	Relation relation = OidIsValid(relid) ? try_relation_open(relid, AccessShareLock) : NULL;
	TupleDesc columns =
		relation != NULL ? CreateTupleDescCopyConstr(RelationGetDescr(relation)) : NULL;

	if (relation != NULL)
		relation_close(relation, NoLock);
	return columns;
}

/* A BY SOURCE clause acts on the rows that pass its condition and none before it. */
static void
read_by_source(Flow *flow, const List *clauses)
{
	const MergeClause *clause = llast(clauses);
	SqlText *sql = start_query(flow, clause->command == CMD_DELETE ? "DELETE FROM " : "UPDATE ",
							   flow->statement->target);

	sql_add_range(sql, "", (TokenRange){clause->action.first + 1, clause->action.end}, "");
	sql_add(sql, " WHERE true");
	for (int i = 0; i < list_length(clauses) - 1; i++)
	{
		if (((MergeClause *) list_nth(clauses, i))->command == CMD_NOTHING)
			sql_add_range(sql, " AND NOT (", ((MergeClause *) list_nth(clauses, i))->condition,
						  ")");
	}
	sql_add_range(sql, " AND (", clause->condition, ")");
	read_query(flow, sql, sql_text_parse(sql)->stmt, flow->statement->relation,
			   (QueryRole){offset_of(flow, clause->range.first), .is_by_source = true});
}

/* A star is written as an INSERT, in which only the source's columns are in scope. */
static void
add_star(SqlText *sql, const Statement *statement, const MergeClause *clause, TupleDesc target)
{
	List *columns = NIL;

	for (int i = 0; target != NULL && i < target->natts; i++)
	{
		if (merge_star_writes(statement, clause, TupleDescAttr(target, i)))
			columns = lappend(
				columns, pstrdup(quote_identifier(NameStr(TupleDescAttr(target, i)->attname))));
	}
	if (columns == NIL)
	{
		sql_add(sql, " THEN DO NOTHING");
		return;
	}
	sql_add(sql, " THEN INSERT ");
	sql_add_inserted_columns(sql, columns, clause->overrides);
	sql_add(sql, "VALUES (");
	sql_add_list(sql, columns);
	sql_add(sql, ")");
}

static void
read_merge(Flow *flow)
{
	const Statement *statement = flow->statement;
	SqlText *sql = start_query(flow, "MERGE INTO ", statement->target);
	TupleDesc target = columns_of(statement->relation);
	QueryRole role = {0};
	List *by_source = NIL;
	ListCell *cell;

	sql_add_range(sql, "USING ", statement->source, "");
	sql_add_range(sql, " ON (", statement->condition, ") WHEN MATCHED AND true THEN DO NOTHING");
	foreach (cell, statement->clauses)
	{
		const MergeClause *clause = lfirst(cell);

		if (clause->kind == CLAUSE_BY_SOURCE)
		{
			by_source = lappend(by_source, lfirst(cell));
			continue;
		}
		if (clause->star && clause->command == CMD_UPDATE)
		{
			role.stands_for_update = lappend_int(
				role.stands_for_update, foreach_current_index(cell) - list_length(by_source) + 2 +
											list_length(role.stands_for_update));
			sql_add(sql, " WHEN MATCHED AND true");
			sql_add_range(sql, " AND (", clause->condition, ")");
			sql_add(sql, " THEN DO NOTHING WHEN NOT MATCHED AND true");
		}
		else
		{
			sql_add(sql, " WHEN %sMATCHED AND true", clause->kind == CLAUSE_MATCHED ? "" : "NOT ");
			sql_add_range(sql, " AND (", clause->condition, ")");
		}
		if (clause->star)
			add_star(sql, statement, clause, target);
		else
			sql_add_range(sql, " THEN ", clause->action, "");
	}
	read_query(flow, sql, sql_text_parse(sql)->stmt, statement->relation, role);
	for (int n = 1; n <= list_length(by_source); n++)
	{
		if (((MergeClause *) list_nth(by_source, n - 1))->command != CMD_NOTHING)
			read_by_source(flow, list_copy_head(by_source, n));
	}
}

/* The old rows of REPLACE ON. The target and the source have been read already. */
static void
read_match(Flow *flow, Rows *target)
{
	const Statement *statement = flow->statement;
	SqlText *sql = start_query(flow, "DELETE FROM ", statement->target);
	Query *join;
	Level *level;

	sql_add(sql, "USING ");
	sql_add_query_item(sql, statement);
	sql_add_range(sql, " WHERE ", statement->condition, "");
	join = flow_analyze(flow, sql, sql_text_parse(sql)->stmt);
	if (join == NULL)
	{
		flow->matched = flow_add_access(flow, ACCESS_CHANGE, flow->table, NIL);
		return;
	}
	level = level_begin(flow, NULL, join);
	level->entries[join->resultRelation] = target;
	level->entries[llast_node(RangeTblRef, join->jointree->fromlist)->rtindex] = flow->rows;
	flow_delete_matches(level, offset_of(flow, statement->condition.first));
}

/* The INSERT of a REPLACE, after its source. Its rows are checked to pass REPLACE WHERE. */
static void
read_replacement(Flow *flow, const Query *source, TupleDesc columns)
{
	const Statement *statement = flow->statement;
	Oid relid = table_find(statement->relation);
	Rows *target = rows_of_relation(flow, relid);
	TableScan *scan = flow_target(flow, relid, target);
	List *names = replace_column_names(statement, columns, ExecCleanTypeFromTL(source->targetList));
	List *keys = NIL;
	ListCell *name;
	ListCell *value;

	flow->values = flow_no_values(scan);
	flow->source_facts = flow->rows->facts;
	forboth (name, names, value, flow->rows->columns)
	{
		int i = column_find(columns, lfirst(name));
		Node *assigned = NULL;

		for (CoercionContext how = COERCION_ASSIGNMENT;
			 i >= 0 && assigned == NULL && how <= COERCION_EXPLICIT; how++)
			assigned = coerce_to_target_type(
				NULL, lfirst(value), exprType(lfirst(value)), TupleDescAttr(columns, i)->atttypid,
				TupleDescAttr(columns, i)->atttypmod, how, COERCE_IMPLICIT_CAST, -1);
		if (assigned != NULL)
			flow_assign(flow->values, scan, target, i + 1, flow_simplify(assigned));
	}
	flow->inserted = flow_add_rows(flow, flow->values, flow->source_facts);
	foreach (name, statement->keys)
	{
		int i = column_find(columns, token_at(statement->text->tokens, lfirst_int(name))->value);
		const Var *column = i >= 0 ? list_nth(target->columns, i) : NULL;

		keys = lappend_int(keys, column != NULL && IsA(column, Var) && column->varno == scan->number
									 ? column->varattno
									 : 0);
	}
	if (keys != NIL)
	{
		flow_match_keys(flow, ACCESS_CHANGE, keys);
		flow_add_cascades(flow, flow->matched->dimensions, NIL);
	}
	else if (statement->kind == STATEMENT_REPLACE_ON)
		read_match(flow, target);
	else if (flow->removals != NIL)
	{
		flow->accesses = list_delete_ptr(flow->accesses, flow->inserted);
		flow_add_access(
			flow, ACCESS_ADD, flow->table,
			dimensions_join(((Removal *) llast(flow->removals))->scan->access->dimensions,
							flow->inserted->dimensions));
	}
}

static void
read_replace(Flow *flow)
{
	const Statement *statement = flow->statement;
	TupleDesc columns = columns_of(statement->relation);
	SqlText *sql = start_query(flow, "DELETE FROM ", statement->target);
	Query *source;

	sql_add_range(sql, "WHERE ", statement->condition, "");
	if (statement->kind == STATEMENT_REPLACE_WHERE)
		read_query(flow, sql, sql_text_parse(sql)->stmt, statement->relation,
				   (QueryRole){offset_of(flow, statement->condition.first)});
	sql = sql_text_create(statement->text);
	sql_add_range(sql, "", statement->with, " ");
	sql_add(sql, "SELECT * FROM ");
	sql_add_query_item(sql, statement);
	source = flow_analyze(flow, sql, sql_text_parse(sql)->stmt);
	flow->table =
		flow->table != NULL ? flow->table : flow_table_name(InvalidOid, statement->relation);
	flow->is_analyzed &= columns != NULL;
	if (source == NULL)
		flow_read_unanalyzed(flow, sql, sql_text_parse(sql)->stmt);
	else
		flow_read_query(flow, NULL, source, (QueryRole){0});
	if (source != NULL && columns != NULL)
		read_replacement(flow, source, columns);
}

/* TRUNCATE, DROP TABLE and the like. */
static void
clear_table(Flow *flow, const RangeVar *name)
{
	MadeTable *made = flow_made_table(flow, name->relname);

	if (made != NULL)
		*made = (MadeTable){made->relation, .is_temporary = made->is_temporary};
	if (name->relpersistence == RELPERSISTENCE_TEMP || (made != NULL && made->is_temporary))
		return;
	flow->table = flow_table_name(InvalidOid, name);
	flow_add_removal(flow, palloc0(sizeof(TableScan)),
					 offset_of(flow, flow->statement->range.first), true)
		->is_command = true;
}

static void
make_table(Flow *flow, const RangeVar *name, TupleDesc columns, Query *content)
{
	MadeTable *made = flow_made_table(flow, name->relname);

	if (columns == NULL || list_length(*flow->made) >= MOST_MADE)
		return;
	*flow->made = list_delete_ptr(*flow->made, made);
	made = palloc(sizeof(MadeTable));
	*made = (MadeTable){.relation.md = {.name = name->relname, .tupdesc = columns},
						.content = content,
						.is_filled = content != NULL,
						.is_temporary = name->relpersistence == RELPERSISTENCE_TEMP};
	*flow->made = lappend(*flow->made, made);
}

/* The columns of CREATE TABLE, if it has only a LIKE or only plain ones. */
static TupleDesc
columns_of_definition(const CreateStmt *create)
{
	List *names = NIL;
	List *types = NIL;
	List *modifiers = NIL;
	List *collations = NIL;
	ListCell *cell;

	foreach (cell, create->tableElts)
	{
		const ColumnDef *column = lfirst(cell);
		Oid type = IsA(column, ColumnDef) && column->typeName != NULL
					   ? LookupTypeNameOid(NULL, column->typeName, true)
					   : InvalidOid;
		int32 modifier;

		if (IsA(column, TableLikeClause))
			return list_length(create->tableElts) == 1
					   ? columns_of(((TableLikeClause *) column)->relation)
					   : NULL;
		if (!OidIsValid(type))
			continue;
		typenameTypeIdAndMod(NULL, column->typeName, &type, &modifier);
		names = lappend(names, makeString(column->colname));
		types = lappend_oid(types, type);
		modifiers = lappend_int(modifiers, modifier);
		collations = lappend_oid(collations, get_typcollation(type));
	}
	return BuildDescFromLists(names, types, modifiers, collations);
}

static void
read_create_as(Flow *flow, const SqlText *sql, Node *select, const IntoClause *into,
			   bool if_not_exists)
{
	Query *query = IsA(select, SelectStmt) ? flow_analyze(flow, sql, select) : NULL;

	if (if_not_exists && OidIsValid(table_find(into->rel)))
		return;
	if (query != NULL)
		flow_read_query(flow, NULL, query, (QueryRole){0});
	else if (IsA(select, SelectStmt))
		flow_read_unanalyzed(flow, sql, select);
	if (into->rel->relpersistence != RELPERSISTENCE_TEMP)
		flow_add_access(flow, ACCESS_CLEAR, flow_table_name(InvalidOid, into->rel), NIL);
	if (query != NULL && into->colNames == NIL)
		make_table(flow, into->rel, ExecCleanTypeFromTL(query->targetList),
				   into->skipData ? NULL : query);
}

/* A column of timestamp(0) may round a time into the next interval. */
static bool
keeps_values(TupleDesc table, const Query *query)
{
	TupleDesc source = ExecCleanTypeFromTL(query->targetList);
	bool keeps = row_types_agree(table, source);

	for (int i = 0; keeps && i < table->natts; i++)
	{
		const FormData_pg_attribute *column = TupleDescAttr(table, i);

		keeps = line_of(column->atttypid) < LINE_LOCAL || column->atttypmod < 0 ||
				column->atttypmod == TupleDescAttr(source, i)->atttypmod;
	}
	return keeps;
}

/* A table that the script has made cannot be analysed as a target. Its first INSERT is followed. */
static void
write_made_table(Flow *flow, const SqlText *sql, Node *raw, MadeTable *made)
{
	const InsertStmt *insert = IsA(raw, InsertStmt) ? (InsertStmt *) raw : NULL;
	Query *query = insert != NULL && insert->selectStmt != NULL && insert->withClause == NULL
					   ? flow_analyze(flow, sql, insert->selectStmt)
					   : NULL;

	if (query != NULL)
		flow_read_query(flow, NULL, query, (QueryRole){0});
	else
		flow_read_unanalyzed(flow, sql, raw);
	if (!IsA(raw, DeleteStmt))
		made->content = query != NULL && !made->is_filled && insert->cols == NIL &&
								keeps_values(made->relation.md.tupdesc, query)
							? query
							: NULL;
	made->is_filled = true;
}

static bool
may_change_made_tables(const Node *raw)
{
	ListCell *cell;

	foreach (cell, IsA(raw, AlterTableStmt) ? ((AlterTableStmt *) raw)->cmds : NIL)
	{
		if (lfirst_node(AlterTableCmd, cell)->subtype != AT_AddConstraint)
			return true;
	}
	return IsA(raw, RenameStmt) || IsA(raw, CopyStmt);
}

static void
read_utility(Flow *flow, const SqlText *sql, Node *raw)
{
	const CreateStmt *create = IsA(raw, CreateStmt) ? (CreateStmt *) raw : NULL;
	const Query *call = IsA(raw, CallStmt) ? flow_analyze(flow, sql, raw) : NULL;
	Node *inner = IsA(raw, DeclareCursorStmt) ? ((DeclareCursorStmt *) raw)->query
				  : IsA(raw, CopyStmt)        ? ((CopyStmt *) raw)->query
											  : NULL;
	ListCell *cell;

	/* Only to add it to the flow's queries. */
	if (inner != NULL)
		flow_analyze(flow, sql, inner);
	flow->hides_writes |= IsA(raw, CallStmt) || IsA(raw, DoStmt) || IsA(raw, ExecuteStmt);
	flow->is_analyzed = true;
	foreach (cell, flow->hides_writes || may_change_made_tables(raw) ? *flow->made : NIL)
	{
		((MadeTable *) lfirst(cell))->content = NULL;
		((MadeTable *) lfirst(cell))->is_filled = true;
	}
	if (call != NULL)
		level_value(level_begin(flow, NULL, makeNode(Query)),
					(Node *) ((CallStmt *) call->utilityStmt)->funcexpr);
	if (create != NULL && create->relation->relpersistence == RELPERSISTENCE_TEMP)
		make_table(flow, create->relation, columns_of_definition(create), NULL);
	if (IsA(raw, RefreshMatViewStmt))
		flow_add_access(flow, ACCESS_CLEAR,
						flow_table_name(InvalidOid, ((RefreshMatViewStmt *) raw)->relation), NIL);
	if (IsA(raw, CopyStmt) && ((CopyStmt *) raw)->relation != NULL)
		flow_add_access(flow, ((CopyStmt *) raw)->is_from ? ACCESS_ADD : ACCESS_READ,
						flow_table_name(InvalidOid, ((CopyStmt *) raw)->relation), NIL);
	foreach (cell, IsA(raw, TruncateStmt) ? ((TruncateStmt *) raw)->relations : NIL)
		clear_table(flow, lfirst(cell));
	foreach (cell, IsA(raw, DropStmt) && ((DropStmt *) raw)->removeType == OBJECT_TABLE
					   ? ((DropStmt *) raw)->objects
					   : NIL)
	{
		/* DROP TABLE IF EXISTS often comes before CREATE TEMP TABLE. */
		if (OidIsValid(table_find(makeRangeVarFromNameList(lfirst(cell)))))
			clear_table(flow, makeRangeVarFromNameList(lfirst(cell)));
	}
}

/* EXPLAIN may execute its statement. */
static Node *
without_explain(Node *raw)
{
	return IsA(raw, ExplainStmt) ? ((ExplainStmt *) raw)->query : raw;
}

void
flow_read(Flow *flow)
{
	const Statement *statement = flow->statement;
	const SqlText *sql = sql_text_of_range(statement->text, statement->range);
	Node *raw =
		statement->kind == STATEMENT_PLAIN ? without_explain(sql_text_parse(sql)->stmt) : NULL;
	const RangeVar *target = raw != NULL ? target_of_command(raw) : statement->relation;
	MadeTable *made = target != NULL && target->schemaname == NULL
						  ? flow_made_table(flow, target->relname)
						  : NULL;
	SelectStmt *select = raw != NULL && IsA(raw, SelectStmt) ? (SelectStmt *) raw : NULL;

	while (select != NULL && select->larg != NULL)
		select = select->larg;
	if (select != NULL && select->intoClause != NULL)
	{
		const IntoClause *into = select->intoClause;

		select->intoClause = NULL;
		read_create_as(flow, sql, raw, into, false);
	}
	else if (raw != NULL && IsA(raw, CreateTableAsStmt))
		read_create_as(flow, sql, ((CreateTableAsStmt *) raw)->query,
					   ((CreateTableAsStmt *) raw)->into,
					   ((CreateTableAsStmt *) raw)->if_not_exists);
	else if (raw != NULL && made != NULL)
		write_made_table(flow, sql, raw, made);
	else if (raw != NULL && (select != NULL || target != NULL))
		read_query(flow, sql, raw, target, (QueryRole){offset_of(flow, statement->range.first)});
	else if (raw != NULL)
		read_utility(flow, sql, raw);
	else
	{
		if (made != NULL)
			*made = (MadeTable){made->relation, NULL, true, made->is_temporary};
		(statement->kind == STATEMENT_MERGE ? read_merge : read_replace)(flow);
	}
}
