#include "bundle/shared_symbols.h"

const kb_shared_symbol *kb_shared_symbol_named(const kb_shared_symbols *shared_symbols,
                                               const char *name)
{
    KB_EACH (shared, *shared_symbols)
        if (kb_equal(shared->name, name)) return shared;
    return NULL;
}

void kb_shared_symbols_code(kb_codec *codec, kb_shared_symbols *shared_symbols)
{
    KB_CODE_LIST(codec, *shared_symbols);
    KB_EACH (shared, *shared_symbols) {
        kb_codec_string(codec, &shared->name);
        kb_codec_string(codec, &shared->symbol);
        KB_CODE_NUMBER(codec, shared->flags);
        KB_CODE_NUMBER(codec, shared->address);
        KB_CODE_NUMBER(codec, shared->size);
        KB_CODE_LIST(codec, shared->references);
        KB_EACH (reference, shared->references) {
            KB_CODE_NUMBER(codec, reference->place);
            KB_CODE_NUMBER(codec, reference->addend);
            KB_CODE_NUMBER(codec, reference->is_relative);
        }
    }
}
