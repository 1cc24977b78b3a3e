// Finds functions by name or by address.
//
// Tools spell one C++ symbol in many ways: `5u` or `(unsigned int)5`, `std::string` or its whole template, `<…>` for
// what is left out. They agree on the identifiers that the symbol itself holds, so a pasted name is matched by those.

// Words that a symbol encodes as a letter or two, or that a tool adds.
const IMPLIED = new Set(
  `void bool char wchar_t char8_t char16_t char32_t short int long unsigned signed float double __int128 __float128 const
  volatile restrict true false nullptr nullptr_t decltype auto sizeof noexcept operator new delete std string allocator
  basic_string char_traits ostream istream iostream basic_ostream basic_istream basic_iostream anonymous namespace lambda
  unnamed type parm abi clone cold thunk to non virtual covariant return for tls init function wrapper default arg`.split(/\s+/),
);

const identifiers = (text) => text.match(/(?<![\w$])[a-z_][\w$]*/g) ?? [];
const holds = (ranges, address) => ranges.some(([start, bytes]) => address >= start && address < start + bytes);

// What is left of a name without the casts, suffixes and spaces in which tools differ.
const essence = (name) =>
  name
    .replace(/\btrue\b/g, "1")
    .replace(/\bfalse\b/g, "0")
    .replace(/\((?:bool|(?:unsigned |signed )?(?:char|short|int|long|long long))\)(?=-?\d)/g, "")
    .replace(/(?<![\w$])(\d+)[ul]+\b/g, "$1")
    .replace(/[\s()]/g, "");

// Returns a function that gives 0 for an entry that does not match, and more the better it does.
function matcher(query) {
  const text = query.toLowerCase().trim();
  const words = text.split(/\s+/).filter(Boolean);
  if (words.length === 0) return () => 1;
  const addresses = words.map(addressIn);
  const needed = /[<(]/.test(text) ? [...new Set(identifiers(text))].filter((word) => !IMPLIED.has(word)) : [];
  needed.sort((left, right) => right.length - left.length);
  const [wanted, outline] = [essence(text), identifiers(essence(text.replace(/\s+/g, ","))).join()];
  return (entry) => {
    entry.searched ??= visible(`${entry.name} ${entry.short ?? ""} ${entry.symbol}`).toLowerCase();
    const has = (word) => entry.searched.includes(word);
    const isAt = (address) => holds(entry.parts, address) || (entry.fragments ?? []).some((part) => holds([[part.address, part.bytes]], address));
    if (!words.every((word, index) => has(word) || isAt(addresses[index])) && !(needed.length && needed.every(has))) return 0;
    if (needed.length === 0) return words.length === 1 && isAt(addresses[0]) ? 2 : 1;
    const names = [entry.name, entry.short ?? entry.name].map((name) => visible(name).toLowerCase());
    if (names.some((name) => essence(name) === wanted)) return 4;
    if (identifiers(essence(names[0].replace(/\s+/g, ","))).join() === outline) return 3;
    // The fewer other identifiers it has, the closer it is.
    const others = new Set(identifiers(names[0]).filter((word) => !IMPLIED.has(word) && !needed.includes(word)));
    return 1 + 1 / (1 + others.size + Math.abs(names[0].length - text.length) / 1e4);
  };
}

// `nm` and `objdump` print addresses without 0x.
const addressIn = (word) => (/^(0x[0-9a-f]+|[0-9a-f]{4,}):?$/.test(word) ? parseInt(word, 16) : NaN);

