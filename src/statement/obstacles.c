/*
 * obstacles.c
 *		What lets a table's changes be saved, but keeps them from being undone.
 *
 * check/uncaptured.c warns of these, and undo/apply.c refuses them.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_rewrite.h"
#include "rewrite/rewriteDefine.h"
#include "utils/fmgroids.h"
#include "utils/rls.h"

#include "catalog_scan.h"
#include "statement/obstacles.h"
#include "statement/unseen.h"

typedef struct RuleSearch
{
	int events;
	char *name;
} RuleSearch;

static void
visit_rule(void *arg, HeapTuple row, TupleDesc columns)
{
	RuleSearch *search = arg;
	const FormData_pg_rewrite *rule = (Form_pg_rewrite) GETSTRUCT(row);

	/* The catalog has a rule's CmdType as a digit. */
	if (search->name == NULL && rule->ev_enabled != RULE_DISABLED &&
		(event_of_command((CmdType) (rule->ev_type - '0')) & search->events) != 0)
		search->name = pstrdup(NameStr(rule->rulename));
}

char *
obstacle_rule(Oid relid, int events)
{
	RuleSearch search = {events, NULL};

	catalog_scan((CatalogSearch){RewriteRelationId, RewriteRelRulenameIndexId,
								 Anum_pg_rewrite_ev_class, F_OIDEQ, ObjectIdGetDatum(relid)},
				 visit_rule, &search);
	return search.name;
}

bool
obstacle_row_security(Oid relid)
{
	return check_enable_rls(relid, InvalidOid, true) == RLS_ENABLED;
}
