/*
 * commands.c
 *		Refusing the commands that would fail in every run, because a run is one transaction.
 */
#include "postgres.h"

#include "commands/defrem.h"
#include "tcop/utility.h"
#include "utils/guc.h"

#include "check/commands.h"
#include "statement/transaction_modes.h"

static bool
reindex_needs_top_level(const ReindexStmt *reindex)
{
	ListCell *cell;

	foreach (cell, reindex->params)
	{
		if (strcmp(lfirst_node(DefElem, cell)->defname, "concurrently") == 0 &&
			defGetBoolean(lfirst(cell)))
			return true;
	}
	return reindex->relation == NULL;
}

static bool
detaches_concurrently(const AlterTableStmt *alter)
{
	const AlterTableCmd *first = linitial(alter->cmds);

	return first->subtype == AT_DetachPartition && ((const PartitionCmd *) first->def)->concurrent;
}

/* The commands that always need to be at the top level and that a script is likely to have. */
static const char *
top_level_command(const Node *node)
{
	switch (nodeTag(node))
	{
		case T_VacuumStmt:
			return ((const VacuumStmt *) node)->is_vacuumcmd ? "VACUUM" : NULL;
		case T_IndexStmt:
			return ((const IndexStmt *) node)->concurrent ? "CREATE INDEX CONCURRENTLY" : NULL;
		case T_DropStmt:
			return ((const DropStmt *) node)->concurrent ? "DROP INDEX CONCURRENTLY" : NULL;
		case T_ReindexStmt:
			return reindex_needs_top_level((const ReindexStmt *) node) ? "this REINDEX" : NULL;
		case T_AlterTableStmt:
			return detaches_concurrently((const AlterTableStmt *) node)
					   ? "ALTER TABLE ... DETACH CONCURRENTLY"
					   : NULL;
		case T_DiscardStmt:
			return ((const DiscardStmt *) node)->target == DISCARD_ALL ? "DISCARD ALL" : NULL;
		case T_CreatedbStmt:
		case T_DropdbStmt:
		case T_CreateTableSpaceStmt:
		case T_DropTableSpaceStmt:
		case T_AlterSystemStmt:
			return CreateCommandName(unconstify(Node *, node));
		default:
			return NULL;
	}
}

static void
check_top_level(const Statement *statement)
{
	const char *command = top_level_command(statement->raw->stmt);

	if (command != NULL)
		ereport(ERROR, (errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
						errmsg("%s cannot run inside a transaction block", command),
						errdetail("The statements of a run execute in one transaction."),
						errhint("Run it yourself, before or after the backfill."),
						statement_errposition(statement, statement->range.first)));
}

static void
refuse_late_mode(const Statement *statement, const DefElem *mode)
{
	ereport(ERROR, (errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
					errmsg("%s must be set before any query", mode->defname),
					errdetail("The statements of a run execute in one transaction."),
					errhint("Make this the first statement."),
					statement_errposition(statement, statement->range.first)));
}

/* Once there is a snapshot, the server only lets the level be set to what it already is. */
static void
check_isolation(TransactionSoFar *transaction, const Statement *statement, const DefElem *mode)
{
	const char *level = IsA(mode->arg, A_Const) && IsA(&((A_Const *) mode->arg)->val, String)
							? strVal(&((A_Const *) mode->arg)->val)
							: "";
	const char *current = transaction->isolation != NULL
							  ? transaction->isolation
							  : GetConfigOption("default_transaction_isolation", false, false);

	if (transaction->has_snapshot && pg_strcasecmp(level, current) != 0)
		refuse_late_mode(statement, mode);
	transaction->isolation = level;
}

static void
check_mode(TransactionSoFar *transaction, const Statement *statement, const DefElem *mode)
{
	/*
	 * A mode without a value comes from RESET or SET ... TO DEFAULT. PostgreSQL 15 allows those,
	 * but changes the mode without the checks that it makes when a value is given.
	 */
	if (mode->arg == NULL)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("parameter \"%s\" cannot be reset", mode->defname),
						statement_errposition(statement, statement->range.first)));
	if (strcmp(mode->defname, "transaction_isolation") == 0)
		check_isolation(transaction, statement, mode);
	else if (strcmp(mode->defname, "transaction_deferrable") == 0 && transaction->has_snapshot)
		refuse_late_mode(statement, mode);
}

void
commands_check(TransactionSoFar *transaction, const Statement *statement)
{
	if (statement->kind == STATEMENT_PLAIN)
	{
		List *modes = transaction_modes_set_by(statement->raw->stmt);
		ListCell *cell;

		check_top_level(statement);
		foreach (cell, modes)
			check_mode(transaction, statement, lfirst(cell));
	}
	transaction->has_snapshot |= statement_needs_snapshot(statement);
}
