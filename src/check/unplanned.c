/*
 * unplanned.c
 *		Checking privileges on a query that has no plan.
 */
#include "postgres.h"

#include "catalog/pg_proc.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"

#include "check/unplanned.h"
#include "compat.h"

static bool
check_function(Oid function, void *unused)
{
	AclResult result = compat_function_aclcheck(function, GetUserId(), ACL_EXECUTE);

	if (result != ACLCHECK_OK)
		aclcheck_error(result, OBJECT_FUNCTION, get_func_name(function));
	return false;
}

static bool
check_node(Node *node, void *relations)
{
	if (node == NULL)
		return false;
	if (IsA(node, RangeTblEntry))
	{
		if (OidIsValid(((RangeTblEntry *) node)->relid))
			*(List **) relations =
				lappend_oid(*(List **) relations, ((RangeTblEntry *) node)->relid);
		return false;
	}
	if (IsA(node, Query))
	{
		compat_check_table_privileges((Query *) node);
		return query_tree_walker((Query *) node, check_node, relations, QTW_EXAMINE_RTES_BEFORE);
	}
	check_functions_in_node(node, check_function, NULL);
	return expression_tree_walker(node, check_node, relations);
}

List *
unplanned_check_privileges(const Query *query)
{
	List *relations = NIL;

	if (query->commandType == CMD_UTILITY)
		query = UtilityContainsQuery(query->utilityStmt);
	if (query != NULL)
		check_node((Node *) pg_rewrite_query(copyObjectImpl(query)), &relations);
	return relations;
}
