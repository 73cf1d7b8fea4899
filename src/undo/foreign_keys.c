/*
 * foreign_keys.c
 *		Finding the rows that cannot be undone because of those that refer to them.
 *
 * Deleting such a row, or changing its key, could set off an action on rows that the backfill never
 * wrote. The one action that is let through is ON UPDATE CASCADE, which takes back the cascade of
 * the run's own update.
 *
 * The backfill's owner may be unable to see the rows that refer, so the query runs as the server's
 * own checks of foreign keys do: as the owner of their table, without row security. It returns
 * nothing of that table.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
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
	Oid oid;
	Oid source;
	Oid source_owner;
	bool is_partitioned;
	Oid target;
	char on_delete; /* FKCONSTR_ACTION_CASCADE and the like */
	char on_update;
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
	*key = (ForeignKey){.oid = constraint->oid,
						.source = constraint->conrelid,
						.source_owner = source->rd_rel->relowner,
						.is_partitioned = source->rd_rel->relkind == RELKIND_PARTITIONED_TABLE,
						.target = constraint->confrelid,
						.on_delete = constraint->confdeltype,
						.on_update = constraint->confupdtype};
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
	return table_qualified_name(key->source);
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

/* The condition that r is updated in one of these columns of the target. Actions go by bytes. */
static char *
is_updated_in(const ForeignKey *key, const Reversals *reversals, const Bitmapset *columns)
{
	Oid relid = reversals->changes->relid;
	StringInfoData sql;

	initStringInfo(&sql);
	for (int column = -1; (column = bms_next_member(columns, column)) >= 0;)
	{
		AttrNumber own = get_attnum(relid, get_attname(key->target, (AttrNumber) column, false));
		const char *name = reversals_column(reversals, own);

		if (bms_is_member(own, reversals->updated_columns) || get_attgenerated(relid, own) != '\0')
			appendStringInfo(&sql, "%sROW((r.present).%s)::record *<> ROW((r.former).%s)::record",
							 sql.len > 0 ? " OR " : "", name, name);
	}
	return sql.len > 0 ? psprintf("r.updates AND (%s)", sql.data) : NULL;
}

static Bitmapset *
referenced_columns(const ForeignKey *key)
{
	Bitmapset *columns = NULL;

	for (int i = 0; i < key->count; i++)
		columns = bms_add_member(columns, key->target_columns[i]);
	return columns;
}

/* Whether "next" refers to a column that a cascade of "key" changes. */
static bool
follows(const ForeignKey *next, const ForeignKey *key)
{
	for (int i = 0; i < key->count; i++)
	{
		const char *name = get_attname(key->source, key->source_columns[i], false);

		if (bms_is_member(get_attnum(next->target, name), referenced_columns(next)))
			return true;
	}
	return false;
}

/* Whether the key is ON UPDATE CASCADE, and that sets off no SET NULL or SET DEFAULT further on. */
static bool
only_cascades(const ForeignKey *key, List **seen)
{
	ListCell *cell;

	if (key->on_update != FKCONSTR_ACTION_CASCADE)
		return false;
	check_stack_depth();
	*seen = lappend_oid(*seen, key->oid);
	foreach (cell, foreign_keys_to(key->source))
	{
		const ForeignKey *next = lfirst(cell);
		bool acts = next->on_update != FKCONSTR_ACTION_NOACTION &&
					next->on_update != FKCONSTR_ACTION_RESTRICT;

		if (acts && !list_member_oid(*seen, next->oid) && follows(next, key) &&
			!only_cascades(next, seen))
			return false;
	}
	return true;
}

/* The columns that decide whether a row belongs in this partition. */
static Bitmapset *
routing_columns(Oid partition)
{
	Bitmapset *columns = NULL;
	ListCell *cell;

	foreach (cell, get_partition_ancestors(partition))
	{
		Relation ancestor = table_open(lfirst_oid(cell), AccessShareLock);

		for (AttrNumber own = 1; own <= RelationGetNumberOfAttributes(ancestor); own++)
		{
			if (has_partition_attrs(
					ancestor, bms_make_singleton(own - FirstLowInvalidHeapAttributeNumber), NULL))
				columns = bms_add_member(
					columns, get_attnum(partition, get_attname(lfirst_oid(cell), own, false)));
		}
		table_close(ancestor, NoLock);
	}
	return columns;
}

/* The condition that a row which the undo writes will have r's key. */
static char *
is_taken_over(const ForeignKey *key, const List *tables)
{
	StringInfoData sql;
	ListCell *cell;

	initStringInfo(&sql);
	appendStringInfoString(&sql, "EXISTS (SELECT FROM (");
	foreach (cell, tables)
	{
		const Reversals *other = lfirst(cell);

		if (!share_partitions(other->changes->relid, key->target))
			continue;
		appendStringInfoString(&sql,
							   sql.data[sql.len - 1] == '(' ? "SELECT " : " UNION ALL SELECT ");
		for (int i = 0; i < key->count; i++)
			appendStringInfo(&sql, "%s%s", i > 0 ? ", " : "",
							 column_of("(former)", key->target, key->target_columns[i]));
		appendStringInfo(&sql, " FROM %s WHERE adds OR updates", other->name);
	}
	appendStringInfo(&sql, ") a WHERE %s)", has_key(key, "a", false));
	return sql.data;
}

/* Each way in which a row can give up its key, as a condition on r. */
static List *
ways_to_harm(const ForeignKey *key, const Reversals *reversals, const List *tables, bool is_below)
{
	char *keeps_key = psprintf("(%s) IS TRUE", has_key(key, "(r.former)", false));
	char *taken_over = is_taken_over(key, tables);
	char *rekeyed = is_updated_in(key, reversals, referenced_columns(key));
	char *moved = is_below ? is_updated_in(key, reversals, routing_columns(key->target)) : NULL;
	List *ways = NIL;
	List *seen = NIL;

	/*
	 * NO ACTION is content if some row has the key by then. But rows that follow their parent's
	 * updates would be left with another parent.
	 */
	if (reversals->removes > 0)
		ways =
			lappend(ways, key->on_delete != FKCONSTR_ACTION_NOACTION
							  ? "r.removes"
							  : psprintf("r.removes AND NOT %s",
										 key->on_update == FKCONSTR_ACTION_NOACTION ? taken_over
																					: keeps_key));

	/* Once another row has the key, a cascade would also carry off the rows that belong to that. */
	if (rekeyed != NULL && only_cascades(key, &seen))
		ways = lappend(ways, psprintf("%s AND NOT %s AND %s", rekeyed, keeps_key, taken_over));
	else if (rekeyed != NULL && key->on_update == FKCONSTR_ACTION_NOACTION)
		ways = lappend(ways, psprintf("%s AND NOT %s", rekeyed, taken_over));
	else if (rekeyed != NULL)
		ways = lappend(ways, rekeyed);

	/* For a key that refers to one partition, a row that leaves it is deleted. */
	return moved != NULL ? lappend(ways, moved) : ways;
}

/* NULL if there is nothing to ask. A SELECT for each way lets its subqueries become joins. */
static char *
write_query(const ForeignKey *key, const Reversals *reversals, const List *tables, bool are_written)
{
	bool is_below =
		list_member_oid(get_partition_ancestors(key->target), reversals->changes->relid);
	StringInfoData sql;
	ListCell *way;

	initStringInfo(&sql);
	foreach (way, ways_to_harm(key, reversals, tables, is_below))
	{
		appendStringInfo(&sql,
						 "%sSELECT DISTINCT r.number, r.relid, r.place, NULL"
						 " FROM %s r JOIN %s%s s ON %s WHERE %s",
						 sql.len > 0 ? " UNION " : "", reversals->name,
						 key->is_partitioned ? "" : "ONLY ", foreign_key_source(key),
						 has_key(key, "s", true), (char *) lfirst(way));
		if (is_below)
			appendStringInfo(&sql, " AND r.relid IN (SELECT relid FROM pg_partition_tree('%u'))",
							 key->target);
		if (!are_written)
			leave_out_leavers(&sql, key, tables);
	}
	return sql.len > 0 ? psprintf("%s ORDER BY 1", sql.data) : NULL;
}

Tuplestorestate *
foreign_key_find(const ForeignKey *key, const Reversals *reversals, const List *tables,
				 bool are_written)
{
	Identity previous =
		identity_assume(key->source_owner, SECURITY_NOFORCE_RLS | SECURITY_RESTRICTED_OPERATION);
	Tuplestorestate *answer;
	char *query;

	settings_pin("search_path", "pg_catalog, pg_temp");
	query = write_query(key, reversals, tables, are_written);
	answer = query != NULL ? reversals_ask(query) : NULL;
	identity_restore(previous);
	return answer;
}
