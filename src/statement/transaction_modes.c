/*
 * transaction_modes.c
 *		The commands that may come before a transaction's first snapshot, and those that must.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "tcop/pquery.h"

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
