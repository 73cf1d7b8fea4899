/*
 * changes.c
 *		What one attempt has changed, as the difference between its tables before and after it.
 */
#include "postgres.h"

#include "access/relation.h"
#include "miscadmin.h"
#include "utils/rel.h"

#include "undo/changes.h"

TableChanges *
table_changes_create(Oid relid)
{
	Relation relation = relation_open(relid, NoLock);
	TableChanges *changes = palloc(sizeof(TableChanges));

	*changes = (TableChanges){.relid = relid,
							  .type = CreateTupleDescCopyConstr(RelationGetDescr(relation)),
							  .deleted = tuplestore_begin_heap(false, false, work_mem),
							  .inserted = tuplestore_begin_heap(false, false, work_mem),
							  .before = tuplestore_begin_heap(false, false, work_mem),
							  .after = tuplestore_begin_heap(false, false, work_mem)};
	relation_close(relation, NoLock);
	return changes;
}

void
changes_free(List *changes)
{
	ListCell *cell;

	foreach (cell, changes)
	{
		const TableChanges *table = lfirst(cell);

		tuplestore_end(table->deleted);
		tuplestore_end(table->inserted);
		tuplestore_end(table->before);
		tuplestore_end(table->after);
	}
}

RowCounts
changes_of_script(Script *script, const RunValues *values, List **changes)
{
	*changes = NIL;
	return script_execute(script, values);
}
