/*
 * transaction_modes.c
 *		The commands that are about the transaction which a script runs in.
 */
#include "postgres.h"

#include <limits.h>

#include "nodes/makefuncs.h"
#include "tcop/pquery.h"
#include "utils/timeout.h"

#include "compat.h"
#include "statement/transaction_modes.h"

bool
statement_needs_snapshot(const Statement *statement)
{
	/* The server looks only at the node's tag, and says yes to any that it does not know. */
	return statement->kind != STATEMENT_PLAIN ||
		   PlannedStmtRequiresSnapshot(&(PlannedStmt){.type = T_PlannedStmt,
													  .commandType = CMD_UTILITY,
													  .utilityStmt = statement->raw->stmt});
}

List *
transaction_modes_set_by(const Node *command)
{
	static char *const modes[] = {"transaction_isolation", "transaction_read_only",
								  "transaction_deferrable"};
	const VariableSetStmt *set = (const VariableSetStmt *) command;

	if (!IsA(command, VariableSetStmt) || set->name == NULL)
		return NIL;
	if (set->kind == VAR_SET_MULTI)
		return strcmp(set->name, "TRANSACTION") == 0 ? set->args : NIL;
	for (int i = 0; i < (int) lengthof(modes); i++)
	{
		if (pg_strcasecmp(set->name, modes[i]) == 0)
			return list_make1(
				makeDefElem(modes[i], set->args != NIL ? linitial(set->args) : NULL, -1));
	}
	return NIL;
}

Node *
command_for_subtransaction(Node *command)
{
	List *modes = transaction_modes_set_by(command);
	List *possible = NIL;
	VariableSetStmt *reduced;
	ListCell *cell;

	foreach (cell, modes)
	{
		if (strcmp(lfirst_node(DefElem, cell)->defname, "transaction_read_only") == 0)
			possible = lappend(possible, lfirst(cell));
	}
	if (list_length(possible) == list_length(modes))
		return command;
	if (possible == NIL)
		return NULL;
	reduced = copyObjectImpl(command);
	Assert(reduced->kind == VAR_SET_MULTI);
	reduced->args = possible;
	return (Node *) reduced;
}

/*
 * transaction_timeout ends the process, which would be a worker or the caller of a dry run. However
 * it is set, in a function too, the server starts its timer only if that is not already running. So
 * we keep the timer running, for the longest time that the setting allows.
 */
void
ignoring_transaction_timeout(void (*work)(void *), void *arg)
{
	if (!compat_transaction_timer_is_idle())
	{
		work(arg);
		return;
	}
	compat_start_transaction_timer(INT_MAX);
	PG_TRY();
	{
		work(arg);
	}
	PG_FINALLY();
	{
		compat_stop_transaction_timer();
	}
	PG_END_TRY();
}
