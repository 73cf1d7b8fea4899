/*
 * compat.h
 *		Every difference between the supported server versions.
 */
#ifndef BACKFILL_COMPAT_H
#define BACKFILL_COMPAT_H

#if PG_VERSION_NUM < 150000
#error "backfill needs PostgreSQL 15 or later"
#endif

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif

/* Calendar */

#if PG_VERSION_NUM >= 160000
#define compat_make_range(type, lower, upper) make_range(type, lower, upper, false, NULL)
#define compat_decode_datetime(...) DecodeDateTime(__VA_ARGS__, &(DateTimeErrorExtra){0})
#define compat_is_zone_abbreviation(position, word, type)                                          \
	(DecodeTimezoneAbbrev(position, word, type, &(int){0}, &(pg_tz *){0},                          \
						  &(DateTimeErrorExtra){0}) != 0 ||                                        \
	 *(type) != UNKNOWN_FIELD)
#else
#define compat_make_range(type, lower, upper) make_range(type, lower, upper, false)
#define compat_decode_datetime(...) DecodeDateTime(__VA_ARGS__)
#define compat_is_zone_abbreviation(position, word, type)                                          \
	(DecodeTimezoneAbbrev(position, word, &(int){0}, &(pg_tz *){0}) != UNKNOWN_FIELD)
#endif

/* Markers and validation */

#if PG_VERSION_NUM >= 160000
#define compat_function_aclcheck(function, role, mode)                                             \
	object_aclcheck(ProcedureRelationId, function, role, mode)
#define compat_is_named_in_query(entry) ((entry)->perminfoindex != 0)
#define compat_check_table_privileges(query)                                                       \
	ExecCheckPermissions((query)->rtable, (query)->rteperminfos, true)
#else
#define compat_function_aclcheck(function, role, mode) pg_proc_aclcheck(function, role, mode)
#define compat_is_named_in_query(entry) ((entry)->requiredPerms != 0)
#define compat_check_table_privileges(query) ExecCheckRTPerms((query)->rtable, true)
#endif

/* A setting's struct config_generic, also for a placeholder, or NULL. Needs utils/guc_tables.h. */
#if PG_VERSION_NUM >= 160000
#define compat_find_setting(name) find_option(name, false, true, ERROR)
#elif defined(GUC_TABLES_H)
static inline struct config_generic *
compat_find_setting(const char *name)
{
	for (int i = 0; i < GetNumConfigOptions(); i++)
	{
		if (pg_strcasecmp(get_guc_variables()[i]->name, name) == 0)
			return get_guc_variables()[i];
	}
	return NULL;
}
#endif

/* An array of all of them, whose length is stored in *count. */
#if PG_VERSION_NUM >= 160000
#define compat_all_settings(count) get_guc_variables(count)
#else
#define compat_all_settings(count) (*(count) = GetNumConfigOptions(), get_guc_variables())
#endif

/* Is the action a WHEN NOT MATCHED BY SOURCE clause that the server's own grammar has read? */
#if PG_VERSION_NUM >= 170000
#define compat_acts_by_source(action) ((action)->matchKind == MERGE_WHEN_NOT_MATCHED_BY_SOURCE)
#else
#define compat_acts_by_source(action) false
#endif

/* The expressions that the columns of a range table entry for GROUP BY stand for, or NIL. */
#if PG_VERSION_NUM >= 180000
#define compat_group_expressions(entry) ((entry)->groupexprs)
#else
#define compat_group_expressions(entry) NIL
#endif

/* Statements */

#if PG_VERSION_NUM >= 180000
#define COMPAT_EXPLAIN_STATE_H "commands/explain_state.h"
#define compat_executor_run(query) ExecutorRun(query, ForwardScanDirection, 0)
#else
#define COMPAT_EXPLAIN_STATE_H "commands/explain.h"
#define compat_executor_run(query) ExecutorRun(query, ForwardScanDirection, 0, true)
#endif

#if PG_VERSION_NUM >= 170000
#define compat_transaction_timer_is_idle() (!get_timeout_active(TRANSACTION_TIMEOUT))
#define compat_start_transaction_timer(ms) enable_timeout_after(TRANSACTION_TIMEOUT, ms)
#define compat_stop_transaction_timer() disable_timeout(TRANSACTION_TIMEOUT, false)
#else
#define compat_transaction_timer_is_idle() false
#define compat_start_transaction_timer(ms) ((void) 0)
#define compat_stop_transaction_timer() ((void) 0)
#endif

#if PG_VERSION_NUM >= 170000
#define compat_merge_condition(query) ((query)->mergeJoinCondition)
#else
#define compat_merge_condition(query) ((query)->jointree->quals)
#endif

#if PG_VERSION_NUM >= 160000
#define compat_sorted_datum(sort, value, isnull)                                                   \
	tuplesort_getdatum(sort, true, true, value, isnull, NULL)
#else
#define compat_sorted_datum(sort, value, isnull) tuplesort_getdatum(sort, true, value, isnull, NULL)
#endif

/* Captured rows */

#if PG_VERSION_NUM >= 160000
#define compat_root_to_child_map(partition, estate) ExecGetRootToChildMap(partition, estate)
#define compat_map_columns_by_name(from, to) build_attrmap_by_name(from, to, false)
#define compat_schema_aclcheck(schema, role, mode)                                                 \
	object_aclcheck(NamespaceRelationId, schema, role, mode)
#else
#define compat_root_to_child_map(partition, estate) ((partition)->ri_RootToPartitionMap)
#define compat_map_columns_by_name(from, to) build_attrmap_by_name(from, to)
#define compat_schema_aclcheck(schema, role, mode) pg_namespace_aclcheck(schema, role, mode)
#endif

/* Store and runner */

#if PG_VERSION_NUM >= 170000
#define compat_local_transaction(process) ((process)->vxid.lxid)
#else
#define compat_local_transaction(process) ((process)->lxid)
#endif

#if PG_VERSION_NUM >= 170000
#define compat_holds_lock(tag, mode) LockHeldByMe(tag, mode, false)
#else
#define compat_holds_lock(tag, mode) LockHeldByMe(tag, mode)
#endif

#if PG_VERSION_NUM >= 160000
#define compat_database_aclcheck(database, role, mode)                                             \
	object_aclcheck(DatabaseRelationId, database, role, mode)
#define compat_can_set_role(member, role) member_can_set_role(member, role)
#define compat_init_recheck(state, estate) EvalPlanQualInit(state, estate, NULL, NIL, -1, NIL)
#define CompatIndexesToUpdate TU_UpdateIndexes
#define compat_update_indexes(target, row, estate, indexes)                                        \
	ExecInsertIndexTuples(target, row, estate, true, false, NULL, NIL, (indexes) == TU_Summarizing)
#define compat_insert_indexes(target, row, estate)                                                 \
	ExecInsertIndexTuples(target, row, estate, false, false, NULL, NIL, false)
#else
#define compat_database_aclcheck(database, role, mode) pg_database_aclcheck(database, role, mode)
#define compat_can_set_role(member, role) is_member_of_role(member, role)
#define compat_init_recheck(state, estate) EvalPlanQualInit(state, estate, NULL, NIL, -1)
#define CompatIndexesToUpdate bool
#define compat_update_indexes(target, row, estate, indexes)                                        \
	ExecInsertIndexTuples(target, row, estate, true, false, NULL, NIL)
#define compat_insert_indexes(target, row, estate)                                                 \
	ExecInsertIndexTuples(target, row, estate, false, false, NULL, NIL)
#endif

/* An executor state whose range table is one table. */
#if PG_VERSION_NUM >= 180000
#define compat_init_range_table(estate, entry)                                                     \
	(addRTEPermissionInfo(&(estate)->es_rteperminfos, entry),                                      \
	 ExecInitRangeTable(estate, list_make1(entry), (estate)->es_rteperminfos,                      \
						bms_make_singleton(1)))
#elif PG_VERSION_NUM >= 160000
#define compat_init_range_table(estate, entry)                                                     \
	(addRTEPermissionInfo(&(estate)->es_rteperminfos, entry),                                      \
	 ExecInitRangeTable(estate, list_make1(entry), (estate)->es_rteperminfos))
#else
#define compat_init_range_table(estate, entry) ExecInitRangeTable(estate, list_make1(entry))
#endif

#if PG_VERSION_NUM >= 160000
#define compat_set_updated_columns(estate, columns)                                                \
	(linitial_node(RTEPermissionInfo, (estate)->es_rteperminfos)->updatedCols = (columns))
#else
#define compat_set_updated_columns(estate, columns)                                                \
	(exec_rt_fetch(1, estate)->updatedCols = (columns))
#endif

/* Before 17, no subcommand is of this type. */
#if PG_VERSION_NUM < 170000
#define AT_SetExpression (AT_ReAddStatistics + 1)
#endif

/* How the server's log introduces a statement's parameters. */
#if PG_VERSION_NUM >= 170000
#define COMPAT_PARAMETERS_DETAIL "Parameters: %s"
#else
#define COMPAT_PARAMETERS_DETAIL "parameters: %s"
#endif

#endif
