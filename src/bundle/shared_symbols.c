#include "bundle/shared_symbols.h"

const kb_link *kb_link_named(const kb_links *links, const char *name)
{
    KB_EACH (link, *links)
        if (kb_equal(link->name, name)) return link;
    return NULL;
}

void kb_links_code(kb_codec *codec, kb_links *links)
{
    KB_CODE_LIST(codec, *links);
    KB_EACH (link, *links) {
        kb_codec_string(codec, &link->name);
        kb_codec_string(codec, &link->symbol);
        KB_CODE_NUMBER(codec, link->flags);
        KB_CODE_NUMBER(codec, link->address);
        KB_CODE_NUMBER(codec, link->size);
        KB_CODE_LIST(codec, link->references);
        KB_EACH (reference, link->references) {
            KB_CODE_NUMBER(codec, reference->place);
            KB_CODE_NUMBER(codec, reference->addend);
            KB_CODE_NUMBER(codec, reference->is_relative);
        }
    }
}
