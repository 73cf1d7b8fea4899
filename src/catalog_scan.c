/*
 * catalog_scan.c
 *		Reading rows of a system catalog that none of the server's caches can find.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/pg_trigger.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"

#include "catalog_scan.h"

void
catalog_scan(CatalogSearch search, CatalogVisitor visit, void *arg)
{
	Relation catalog = table_open(search.catalog, AccessShareLock);
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple row;

	ScanKeyInit(&key, search.column, BTEqualStrategyNumber, search.equality, search.value);
	scan = systable_beginscan(catalog, search.index, OidIsValid(search.index), NULL, 1, &key);
	while (HeapTupleIsValid(row = systable_getnext(scan)))
		visit(arg, row, RelationGetDescr(catalog));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
}

void
catalog_scan_triggers(Oid relid, CatalogVisitor visit, void *arg)
{
	catalog_scan((CatalogSearch){TriggerRelationId, TriggerRelidNameIndexId,
								 Anum_pg_trigger_tgrelid, F_OIDEQ, ObjectIdGetDatum(relid)},
				 visit, arg);
}
