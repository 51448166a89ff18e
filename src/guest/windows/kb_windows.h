/* Microsoft's keywords, which sources from Visual Studio use with or without <windows.h>. */
#ifndef __declspec
#define __declspec(attribute)
#endif
#ifndef __stdcall
#define __stdcall
#endif
#ifndef __cdecl
#define __cdecl
#endif
#ifndef __int64
#define __int64 long long
#endif
