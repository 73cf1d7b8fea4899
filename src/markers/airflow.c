/*
 * airflow.c
 *		Airflow's template variables, as other names for markers.
 *
 * They are not among the markers' own names, and count only where a name would otherwise be
 * refused as unknown. So a[:ds] is still a slice, and params may define ds.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "markers/airflow.h"

typedef struct Variable
{
	const char *name;
	const char *marker; /* if it is no alias, what to suggest */
	bool is_alias;      /* the others differ between Airflow's versions, or have another format */
} Variable;

static const Variable variables[] = {{"ds", "start_date", true},
									 {"ds_nodash", "start_date_nodash", true},
									 {"data_interval_start", "interval_start", true},
									 {"data_interval_end", "interval_end", true},
									 {"ts", "interval_start", false},
									 {"logical_date", "interval_start", false},
									 {"execution_date", "interval_start", false},
									 {"yesterday_ds", "date - 1", false},
									 {"tomorrow_ds", "date + 1", false},
									 {"next_ds", "interval_end", false},
									 {"next_execution_date", "interval_end", false}};

typedef struct Filter
{
	const char *variable;
	const char *filter;
	const char *marker;
	const char *type;
} Filter;

/* The end is exclusive, so its day is the one after :end_date. */
static const Filter filters[] = {{"data_interval_start", "ds", "start_date", NULL},
								 {"data_interval_start", "ds_nodash", "start_date_nodash", NULL},
								 {"data_interval_end", "ds", "interval_end", "pg_catalog.date"}};

static const Variable *
find_variable(const char *name)
{
	for (size_t i = 0; i < lengthof(variables); i++)
	{
		if (strcmp(name, variables[i].name) == 0)
			return &variables[i];
	}
	return NULL;
}

const char *
airflow_alias(const char *name)
{
	const Variable *variable = find_variable(name);

	return variable != NULL && variable->is_alias ? variable->marker : NULL;
}

const char *
airflow_nearest(const char *name)
{
	const Variable *variable = find_variable(name);

	return variable != NULL ? variable->marker : NULL;
}

bool
airflow_parse_filtered(const MarkerNames *names, const char *text, Reference *reference,
					   const char **type)
{
	Reference variable;
	const char *name;
	const char *close;
	int length;

	if (!reference_parse(text, &variable) || variable.namespaced || variable.closed ||
		text[variable.length] != '|' || marker_names_find(names, variable.name, false) != NULL)
		return false;
	name = text + variable.length + 1;
	name += strspn(name, REFERENCE_SPACE);
	length = marker_name_length(name);
	close = name + length + strspn(name + length, REFERENCE_SPACE);
	for (size_t i = 0; i < lengthof(filters) && strncmp(close, "}}", 2) == 0; i++)
	{
		if (strcmp(variable.name, filters[i].variable) != 0 ||
			strcmp(pnstrdup(name, length), filters[i].filter) != 0)
			continue;
		*reference = (Reference){.name = filters[i].marker,
								 .builtin_only = true,
								 .closed = true,
								 .length = (int) (close + 2 - text)};
		*type = filters[i].type;
		return true;
	}
	return false;
}

bool
airflow_find_within(const char *string, Reference *reference)
{
	for (const char *at = strstr(string, "{{"); at != NULL; at = strstr(at + 1, "{{"))
	{
		CHECK_FOR_INTERRUPTS();
		if (reference_parse(at, reference) && find_variable(reference->name) != NULL &&
			(reference->closed ||
			 (at[reference->length] != '\0' && strchr(".+-[", at[reference->length]) != NULL)))
			return true;
	}
	return false;
}
