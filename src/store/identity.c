/*
 * identity.c
 *		Acting as another role, under the settings that SQL was written with.
 *
 * This is the only place that changes the current user.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "store/identity.h"

static const char *const captured[] = {"search_path", "DateStyle", "IntervalStyle",
									   "standard_conforming_strings"};

Identity
identity_assume(Oid role, int restrictions)
{
	Identity previous;

	GetUserIdAndSecContext(&previous.user, &previous.security_context);
	SetUserIdAndSecContext(role,
						   previous.security_context | SECURITY_LOCAL_USERID_CHANGE | restrictions);
	previous.guc_level = NewGUCNestLevel();
	return previous;
}

void
identity_restore(Identity previous)
{
	AtEOXact_GUC(false, previous.guc_level);
	SetUserIdAndSecContext(previous.user, previous.security_context);
}

static JsonbValue
json_string(const char *text)
{
	return (JsonbValue){.type = jbvString,
						.val.string = {.len = (int) strlen(text), .val = pstrdup(text)}};
}

Jsonb *
settings_capture(void)
{
	JsonbParseState *state = NULL;

	pushJsonbValue(&state, WJB_BEGIN_OBJECT, NULL);
	for (size_t i = 0; i < lengthof(captured); i++)
	{
		JsonbValue name = json_string(captured[i]);
		JsonbValue value = json_string(GetConfigOption(captured[i], false, false));

		pushJsonbValue(&state, WJB_KEY, &name);
		pushJsonbValue(&state, WJB_VALUE, &value);
	}
	return JsonbValueToJsonb(pushJsonbValue(&state, WJB_END_OBJECT, NULL));
}

void
settings_apply(Jsonb *settings, GucAction action)
{
	JsonbIterator *iterator = JsonbIteratorInit(&settings->root);
	JsonbIteratorToken token;
	JsonbValue item;
	char *name = NULL;

	while ((token = JsonbIteratorNext(&iterator, &item, true)) != WJB_DONE)
	{
		if (token == WJB_KEY)
			name = pnstrdup(item.val.string.val, item.val.string.len);
		else if (token == WJB_VALUE && item.type == jbvString)
			set_config_option(name, pnstrdup(item.val.string.val, item.val.string.len), PGC_USERSET,
							  PGC_S_SESSION, action, true, 0, false);
	}
}

void
settings_pin(const char *name, const char *value)
{
	set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
}
