/*
 * foreign_keys.c
 *		Finding the rows to delete that a foreign key would still refer to.
 *
 * Deleting such a row could cascade to rows that the backfill never wrote. The backfill's owner may
 * be unable to see those, so the query runs as the server's own checks of foreign keys do: as the
 * owner of the table that refers, without row security. It returns nothing of that table.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/partition.h"
#include "catalog/pg_constraint.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"

#include "catalog_scan.h"
#include "statement/target.h"
#include "store/identity.h"
#include "undo/foreign_keys.h"

struct ForeignKey
{
	Oid source;
	Oid source_owner;
	bool is_partitioned;
	Oid target;
	bool takes_substitute; /* NO ACTION is content if another row has the key by then */
	int count;
	AttrNumber source_columns[INDEX_MAX_KEYS];
	AttrNumber target_columns[INDEX_MAX_KEYS];
	Oid to_source[INDEX_MAX_KEYS]; /* equalities, with a column of the target on the left */
	Oid to_target[INDEX_MAX_KEYS];
};

/* A foreign key to a parent by plain inheritance is not about its children's rows. */
static bool
share_partitions(Oid a, Oid b)
{
	return a == b ||
		   ((get_rel_relispartition(a) || get_rel_relispartition(b)) && tables_share_rows(a, b));
}

/* NULL if the table that refers has just been dropped. */
static ForeignKey *
read_foreign_key(HeapTuple row)
{
	const FormData_pg_constraint *constraint = (Form_pg_constraint) GETSTRUCT(row);
	Relation source = try_table_open(constraint->conrelid, AccessShareLock);
	ForeignKey *key;

	if (source == NULL)
		return NULL;
	key = palloc(sizeof(ForeignKey));
	*key = (ForeignKey){.source = constraint->conrelid,
						.source_owner = source->rd_rel->relowner,
						.is_partitioned = source->rd_rel->relkind == RELKIND_PARTITIONED_TABLE,
						.target = constraint->confrelid,
						.takes_substitute = constraint->confdeltype == FKCONSTR_ACTION_NOACTION};
	table_close(source, NoLock);
	DeconstructFkConstraintRow(row, &key->count, key->source_columns, key->target_columns,
							   key->to_source, key->to_target, NULL, NULL, NULL);
	return key;
}

typedef struct KeySearch
{
	Oid relid;
	List *keys;
} KeySearch;

static void
visit_foreign_key(void *arg, HeapTuple row, TupleDesc columns)
{
	KeySearch *search = arg;
	const FormData_pg_constraint *constraint = (Form_pg_constraint) GETSTRUCT(row);
	ForeignKey *key;

	/* One with a parent is a partition's copy of another. */
	if (OidIsValid(constraint->conparentid) ||
		!share_partitions(constraint->confrelid, search->relid))
		return;
	key = read_foreign_key(row);
	if (key != NULL)
		search->keys = lappend(search->keys, key);
}

List *
foreign_keys_to(Oid relid)
{
	KeySearch search = {relid, NIL};

	catalog_scan((CatalogSearch){ConstraintRelationId, InvalidOid, Anum_pg_constraint_contype,
								 F_CHAREQ, CharGetDatum(CONSTRAINT_FOREIGN)},
				 visit_foreign_key, &search);
	return search.keys;
}

const char *
foreign_key_source(const ForeignKey *key)
{
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(key->source)),
									  get_rel_name(key->source));
}

static char *
column_of(const char *row, Oid relid, AttrNumber column)
{
	return psprintf("%s.%s", row, quote_identifier(get_attname(relid, column, false)));
}

/* The condition that a row of the source or of the target has the key of r.present. */
static char *
has_key(const ForeignKey *key, const char *row, bool is_source)
{
	Oid relid = is_source ? key->source : key->target;
	const AttrNumber *columns = is_source ? key->source_columns : key->target_columns;
	const Oid *equalities = is_source ? key->to_source : key->to_target;
	StringInfoData sql;

	initStringInfo(&sql);
	for (int i = 0; i < key->count; i++)
	{
		Oid type;
		int32 modifier;
		Oid collation;

		get_atttypetypmodcoll(key->target, key->target_columns[i], &type, &modifier, &collation);
		appendStringInfoString(&sql, i > 0 ? " AND " : "");
		generate_operator_clause(
			&sql, column_of("(r.present)", key->target, key->target_columns[i]), type,
			equalities[i], column_of(row, relid, columns[i]), get_atttype(relid, columns[i]));
		if (OidIsValid(collation))
			appendStringInfo(&sql, " COLLATE %s", generate_collation_name(collation));
	}
	return sql.data;
}

/* A row that the undo itself deletes, or points elsewhere, will not refer any longer. */
static void
leave_out_leavers(StringInfo sql, const ForeignKey *key, const List *tables)
{
	ListCell *cell;

	foreach (cell, tables)
	{
		const Reversals *other = lfirst(cell);

		if (share_partitions(other->changes->relid, key->source))
			appendStringInfo(sql,
							 " AND NOT EXISTS (SELECT FROM %s l"
							 " WHERE l.relid = s.tableoid AND l.place = s.ctid"
							 " AND (%s) IS NOT TRUE)",
							 other->name, has_key(key, "(l.former)", true));
	}
}

static char *
write_query(const ForeignKey *key, const Reversals *reversals, const List *tables)
{
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfo(&sql,
					 "SELECT DISTINCT r.number, r.relid, r.place, NULL"
					 " FROM %s r JOIN %s%s s ON %s WHERE r.removes",
					 reversals->name, key->is_partitioned ? "" : "ONLY ", foreign_key_source(key),
					 has_key(key, "s", true));
	if (list_member_oid(get_partition_ancestors(key->target), reversals->changes->relid))
		appendStringInfo(&sql, " AND r.relid IN (SELECT relid FROM pg_partition_tree('%u'))",
						 key->target);
	leave_out_leavers(&sql, key, tables);
	if (key->takes_substitute && reversals->adds > 0)
		appendStringInfo(&sql, " AND NOT EXISTS (SELECT FROM %s a WHERE a.adds AND %s)",
						 reversals->name, has_key(key, "(a.former)", false));
	appendStringInfoString(&sql, " ORDER BY 1");
	return sql.data;
}

Tuplestorestate *
foreign_key_find(const ForeignKey *key, const Reversals *reversals, const List *tables)
{
	Identity previous =
		identity_assume(key->source_owner, SECURITY_NOFORCE_RLS | SECURITY_RESTRICTED_OPERATION);
	Tuplestorestate *answer;

	settings_pin("search_path", "pg_catalog, pg_temp");
	answer = reversals_ask(write_query(key, reversals, tables));
	identity_restore(previous);
	return answer;
}
