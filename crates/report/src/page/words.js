"use strict";
// Turns the report's values into text and elements.
const $ = (selector, within = document) => within.querySelector(selector);

// Strings become text nodes, never markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A control character could hide a part of a name, or turn the line around.
const visible = (text) => text.replace(/[\p{Cc}\p{Cf}]/gu, (letter) => `\\u{${letter.codePointAt(0).toString(16)}}`);
const hex = (address) => `0x${address.toString(16)}`;
const grouped = new Intl.NumberFormat("en-US");
const number = (value, estimated) => (estimated ? "~" : "") + grouped.format(value);

function percent(share, estimated) {
  const rounded = `${(100 * share).toFixed(2)}%`;
  if (estimated) return `~${rounded}`;
  return share === 0 ? "0%" : share < 1e-4 ? "<0.01%" : share >= 0.9999 && share < 1 ? ">99.99%" : rounded;
}

function size(bytes) {
  const [unit, name] = bytes >= 2 ** 20 ? [2 ** 20, "MiB"] : bytes >= 1024 ? [1024, "KiB"] : [1, "bytes"];
  return `${Number((bytes / unit).toFixed(1))} ${name}`;
}

const shownName = (entry) => visible(entry.short ?? entry.name);

