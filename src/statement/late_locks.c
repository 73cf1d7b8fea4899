/*
 * late_locks.c
 *		Which statements may lock a table while they execute, and read it with their own snapshot.
 *
 * Planning locks the tables of an ordinary query. Those of a function that is not volatile are
 * locked when it is called, although it reads with the snapshot of the query that calls it. And a
 * utility command such as CREATE TABLE AS plans its query only once it has been given a snapshot.
 *
 * DO blocks, procedures, triggers and volatile functions take a new snapshot for each of their
 * statements. They may rightly read a table that was reloaded long after they began.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "nodes/nodeFuncs.h"
#include "tcop/utility.h"
#include "utils/syscache.h"

#include "statement/late_locks.h"

static bool
may_query_with_callers_snapshot(Oid function, void *unused)
{
	HeapTuple row = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	const FormData_pg_proc *routine;
	bool may_query;

	/* Functions are not locked, so it may have been dropped since it was called. */
	if (!HeapTupleIsValid(row))
		return true;
	routine = (Form_pg_proc) GETSTRUCT(row);
	may_query = function >= FirstNormalObjectId && routine->provolatile != PROVOLATILE_VOLATILE &&
				routine->prolang != ClanguageId && routine->prolang != INTERNALlanguageId;
	ReleaseSysCache(row);
	return may_query;
}

static bool
command_plans_query(Node *command)
{
	return UtilityContainsQuery(command) != NULL || IsA(command, CreateTableAsStmt) ||
		   IsA(command, ExecuteStmt) || IsA(command, RefreshMatViewStmt) ||
		   (IsA(command, CopyStmt) && !((const CopyStmt *) command)->is_from);
}

static bool
may_lock_late(Node *node, void *unused)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query) && ((Query *) node)->commandType == CMD_UTILITY)
		return command_plans_query(((Query *) node)->utilityStmt);
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, may_lock_late, NULL, 0);
	return check_functions_in_node(node, may_query_with_callers_snapshot, NULL) ||
		   expression_tree_walker(node, may_lock_late, NULL);
}

bool
queries_may_lock_late(List *queries)
{
	return may_lock_late((Node *) queries, NULL);
}
