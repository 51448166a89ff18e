/* Stands in for <windows.h>, which many sources include and never call. It has the basic types
 * only, with their Windows sizes: a use of the API itself is a compile error. */
#pragma once

typedef int BOOL;
typedef unsigned char BYTE;
typedef unsigned short WORD;
typedef unsigned int DWORD, UINT, ULONG;
typedef int LONG;
typedef void *HANDLE, *HINSTANCE, *HMODULE, *LPVOID;

#define WINAPI
#define APIENTRY
#ifndef TRUE
#define TRUE 1
#define FALSE 0
#endif
