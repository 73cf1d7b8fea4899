/*
 * renumbering.c
 *		A statement that matches rows by a column which it lets the table number anew.
 *
 * INSERT * leaves an always-identity column out, so a new row gets the sequence's next value and
 * not the source's. If ON equates that column with the source, a later run takes the row for
 * another that happens to have its number, and overwrites it. The same goes for any column with a
 * volatile default that the INSERT does not list.
 *
 * REPLACE ON has the same fault. The other forms do not: USING refuses a key that is not filled,
 * and WHERE fails if a row's new number is outside its condition.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteHandler.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "check/renumbering.h"
#include "compat.h"

/* Does each inserted row that is given no value get another one? */
static bool
is_numbered(Oid table, AttrNumber column)
{
	Relation relation = table_open(table, AccessShareLock);
	bool numbered = contain_volatile_functions(build_column_default(relation, column));

	table_close(relation, NoLock);
	return numbered;
}

typedef struct KeySearch
{
	int target;    /* its place in the range table */
	List *columns; /* of the target */
} KeySearch;

/* Note the target's columns on one side of an equality, if the other side is from the source. */
static void
add_keys(KeySearch *search, Node *side, Node *other_side)
{
	List *variables = pull_vars_of_level(side, 0);
	List *others = pull_vars_of_level(other_side, 0);
	bool is_from_source = false;
	ListCell *cell;

	foreach (cell, others)
		is_from_source |= lfirst_node(Var, cell)->varno != search->target;
	foreach (cell, is_from_source ? variables : NIL)
	{
		const Var *variable = lfirst(cell);

		if (variable->varno == search->target && variable->varattno > 0)
			search->columns = list_append_unique_int(search->columns, variable->varattno);
	}
}

static bool
find_keys(Node *node, KeySearch *search)
{
	const OpExpr *comparison = (OpExpr *) node;

	if (node == NULL)
		return false;
	if ((IsA(node, OpExpr) || IsA(node, DistinctExpr)) && list_length(comparison->args) == 2 &&
		strcmp(get_opname(comparison->opno), "=") == 0)
	{
		add_keys(search, linitial(comparison->args), lsecond(comparison->args));
		add_keys(search, lsecond(comparison->args), linitial(comparison->args));
	}
	return expression_tree_walker(node, find_keys, search);
}

/* A WHERE clause can only filter by the table, so it is passed over. */
static bool
selects_from(Node *node, const Oid *table)
{
	if (node == NULL)
		return false;
	if (IsA(node, RangeTblEntry))
		return ((RangeTblEntry *) node)->relid == *table;
	if (IsA(node, FromExpr))
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, selects_from, unconstify(Oid *, table),
								 QTW_EXAMINE_RTES_BEFORE);
	return expression_tree_walker(node, selects_from, unconstify(Oid *, table));
}

static bool
inserts_without(const Query *merge, AttrNumber column)
{
	ListCell *cell;

	foreach (cell, merge->mergeActionList)
	{
		const MergeAction *action = lfirst(cell);
		const TargetEntry *entry = get_tle_by_resno(action->targetList, column);

		/* OVERRIDING USER VALUE discards what is given. */
		if (action->commandType == CMD_INSERT && (entry == NULL || IsA(entry->expr, SetToDefault) ||
												  action->override == OVERRIDING_USER_VALUE))
			return true;
	}
	return false;
}

/* The name of such a column, or NULL. */
static const char *
key_in_analysis(const AnalyzedStatement *analysis)
{
	const Query *merge = NULL;
	KeySearch search = {0};
	ListCell *cell;

	foreach (cell, analysis->steps)
	{
		const AnalyzedStep *step = lfirst(cell);

		if (step->kind != STEP_REMOVE && step->query->commandType == CMD_MERGE)
			merge = step->query;
	}

	/* A source that reads the target can look its numbers up, as that of a dimension does. */
	if (merge == NULL || selects_from((Node *) analysis->source, &analysis->target))
		return NULL;
	search.target = merge->resultRelation;
	find_keys(compat_merge_condition(merge), &search);
	foreach (cell, search.columns)
	{
		AttrNumber column = (AttrNumber) lfirst_int(cell);

		if (inserts_without(merge, column) && is_numbered(analysis->target, column))
			return get_attname(analysis->target, column, false);
	}
	return NULL;
}

/* The same for REPLACE ON. */
static const char *
key_of_replace(const AnalyzedStatement *analysis)
{
	const Query *join = analysis->match;
	KeySearch search = {.target = join->resultRelation};
	ListCell *cell;
	ListCell *filled;

	if (selects_from((Node *) analysis->source, &analysis->target))
		return NULL;
	find_keys(join->jointree->quals, &search);
	foreach (cell, search.columns)
	{
		AttrNumber column = (AttrNumber) lfirst_int(cell);
		const char *name = get_attname(analysis->target, column, false);
		bool is_filled = false;

		foreach (filled, analysis->filled_columns)
			is_filled |= lfirst(filled) != NULL && strcmp(lfirst(filled), name) == 0;
		if (!is_filled && is_numbered(analysis->target, column))
			return name;
	}
	return NULL;
}

static bool
is_named(const Tokens *tokens, int i, const char *name)
{
	return token_is_name(tokens, i) && strcmp(token_at(tokens, i)->value, name) == 0;
}

/* Does the script so far name the target in a FROM clause, where it may look numbers up? */
static bool
may_look_up(const Statement *statement)
{
	const Tokens *tokens = statement->text->tokens;

	for (int i = 0; i < statement->condition.first; i++)
	{
		int before = token_is_symbol(tokens, i - 1, ".") ? i - 3 : i - 1;

		if (is_named(tokens, i, statement->relation->relname) &&
			!tokens_are_words(tokens, before - 1, "delete from") &&
			(token_is_any_word(tokens, before, "from join") ||
			 token_is_symbol(tokens, before, ",")))
			return true;
	}
	return false;
}

/* RangeVarGetRelid would demand a privilege, which an earlier statement may yet bring. */
static bool
is_always_identity(const RangeVar *table, const char *column)
{
	Oid relid = table->schemaname == NULL
					? RelnameGetRelid(table->relname)
					: get_relname_relid(table->relname, get_namespace_oid(table->schemaname, true));
	HeapTuple row = SearchSysCacheCopyAttName(relid, column);

	return HeapTupleIsValid(row) &&
		   ((Form_pg_attribute) GETSTRUCT(row))->attidentity == ATTRIBUTE_IDENTITY_ALWAYS;
}

/*
 * Without an analysis, as when the script creates its source, only the common form is found:
 * ON t.id = s.id with INSERT *.
 */
static const char *
key_in_tokens(const Statement *statement)
{
	const Tokens *tokens = statement->text->tokens;
	const char *alias = token_at(tokens, statement->target.end - 1)->value;
	bool has_star = false;
	ListCell *cell;

	foreach (cell, statement->clauses)
	{
		const MergeClause *clause = lfirst(cell);

		has_star |= clause->command == CMD_INSERT && clause->star && !clause->overrides;
	}
	if (!has_star || may_look_up(statement))
		return NULL;
	for (int i = statement->condition.first; i < statement->condition.end; i++)
	{
		if (is_named(tokens, i, alias) && token_is_symbol(tokens, i + 1, ".") &&
			token_is_name(tokens, i + 2) &&
			(token_is_symbol(tokens, i - 1, "=") || token_is_symbol(tokens, i + 3, "=")) &&
			is_always_identity(statement->relation, token_at(tokens, i + 2)->value))
			return token_at(tokens, i + 2)->value;
	}
	return NULL;
}

char *
renumbering_doubt(const Statement *statement, const AnalyzedStatement *analysis)
{
	const char *key;

	if (statement->kind == STATEMENT_REPLACE_ON && analysis != NULL &&
		(key = key_of_replace(analysis)) != NULL)
		return psprintf(
			"REPLACE ON matches on \"%s\", but lets \"%s\" number new rows itself, so later "
			"runs will duplicate or delete them; fill the column, and if it is "
			"always-identity write OVERRIDING SYSTEM VALUE before REPLACE",
			key, statement->relation->relname);
	if (statement->kind != STATEMENT_MERGE)
		return NULL;
	key = analysis != NULL ? key_in_analysis(analysis) : key_in_tokens(statement);
	if (key == NULL)
		return NULL;
	return psprintf(
		"MERGE matches on \"%s\", but its INSERT lets \"%s\" number new rows itself, so "
		"later runs will duplicate or overwrite them; have the INSERT fill the column, and if it "
		"is always-identity write INSERT OVERRIDING SYSTEM VALUE *",
		key, statement->relation->relname);
}
