/*
 * access.c
 *		Whether a worker, connected as the current user, could run a statement.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_class.h"
#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"

#include "check/access.h"
#include "check/unplanned.h"
#include "compat.h"
#include "statement/analyzed_plans.h"

static int
errposition_of_name(const Statement *statement, const char *name)
{
	const Tokens *tokens = statement->text->tokens;

	for (int i = statement->range.first; i < statement->range.end; i++)
	{
		if (token_is_name(tokens, i) && strcmp(token_at(tokens, i)->value, name) == 0)
			return statement_errposition(statement, i);
	}
	return 0;
}

static void
refuse_temporary(const Statement *statement, const char *kind, const char *name)
{
	ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("cannot use temporary %s \"%s\"", kind, name),
					errdetail("Runs execute in other connections, which cannot see it."),
					errhint("Use a permanent or unlogged object, or create it in the SQL itself."),
					errposition_of_name(statement, name)));
}

static void
check_permanent(const Statement *statement, Oid relation)
{
	if (get_rel_persistence(relation) == RELPERSISTENCE_TEMP)
		refuse_temporary(statement, "table", get_rel_name(relation));
}

Oid
access_check_table(const Statement *statement, const RangeVar *name)
{
	Oid table = RangeVarGetRelid(name, AccessShareLock, true);

	if (!OidIsValid(table))
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_TABLE),
						errmsg("relation \"%s%s%s\" does not exist",
							   name->schemaname != NULL ? name->schemaname : "",
							   name->schemaname != NULL ? "." : "", name->relname),
						errposition_of_name(statement, name->relname)));
	check_permanent(statement, table);
	return table;
}

/* A temporary child of a permanent table is simply not there for others, so it does not count. */
static void
check_plan(const AnalyzedStep *step, QueryDesc *started, void *statement)
{
	ListCell *cell;

	foreach (cell, started->plannedstmt->rtable)
	{
		const RangeTblEntry *entry = lfirst(cell);

		if (OidIsValid(entry->relid) && compat_is_named_in_query(entry))
			check_permanent(statement, entry->relid);
	}
}

static void
check_unplanned(const Statement *statement, const AnalyzedStatement *analysis)
{
	ListCell *step;
	ListCell *cell;

	foreach (step, analysis->steps)
	{
		List *relations = unplanned_check_privileges(((AnalyzedStep *) lfirst(step))->query);

		foreach (cell, relations)
			check_permanent(statement, lfirst_oid(cell));
	}
}

/* A temporary function is found only by its qualified name. */
static void
check_temporary_schema(const Statement *statement)
{
	const Tokens *tokens = statement->text->tokens;

	for (int i = statement->range.first; i < statement->range.end; i++)
	{
		if (token_is_word(tokens, i, "pg_temp") && token_is_symbol(tokens, i + 1, ".") &&
			token_is_symbol(tokens, i + 3, "("))
			refuse_temporary(statement, "object", token_at(tokens, i + 2)->value);
	}
}

static void
check_call(const CallStmt *call)
{
	Oid procedure = call->funcexpr->funcid;
	AclResult result = compat_function_aclcheck(procedure, GetUserId(), ACL_EXECUTE);

	if (result != ACLCHECK_OK)
		aclcheck_error(result, OBJECT_PROCEDURE, get_func_name(procedure));
}

static void
check_truncate(const Statement *statement, const TruncateStmt *truncate)
{
	ListCell *cell;

	foreach (cell, truncate->relations)
	{
		const RangeVar *name = lfirst(cell);
		Oid table = access_check_table(statement, name);
		AclResult result = pg_class_aclcheck(table, GetUserId(), ACL_TRUNCATE);

		if (result != ACLCHECK_OK)
			aclcheck_error(result, get_relkind_objtype(get_rel_relkind(table)), name->relname);
	}
}

AnalyzedStatement *
access_analyze(const Statement *statement, bool skip_unchanged, const RunValues *values, bool plan)
{
	AnalyzedStatement *analysis =
		plan ? statement_analyze(statement, skip_unchanged, values)
			 : statement_analyze_unplanned(statement, skip_unchanged, values);
	const Node *utility = ((AnalyzedStep *) linitial(analysis->steps))->query->utilityStmt;

	if (plan)
		analyzed_plans_visit(analysis, check_plan, unconstify(Statement *, statement));
	else
		check_unplanned(statement, analysis);
	if (utility == NULL || IsA(utility, CallStmt))
		check_temporary_schema(statement);
	if (utility != NULL && IsA(utility, CallStmt))
		check_call((const CallStmt *) utility);
	if (utility != NULL && IsA(utility, TruncateStmt))
		check_truncate(statement, (const TruncateStmt *) utility);
	return analysis;
}
