-- For the profile: other work than the measured script's, of a like kind.
local function paths(x, y)
  return (x == 0 or y == 0) and 1 or paths(x - 1, y) + paths(x, y - 1)
end

local records, names = {}, {}
for i = 1, 15000 do
  local name = string.format("user%d", i * 7907 % 10007)
  records[i] = { name = name, marks = { i % 7, i % 11 } }
  names[#names + 1] = name
end
table.sort(names)
local text, changes = table.concat(names, ","):gsub("%a+(%d+),", "%1;")

local refused = 0
for _, record in ipairs(records) do
  if not pcall(function() assert(record.marks[1] + record.marks[2] > 0, "no marks") end) then refused = refused + 1 end
end
print(paths(10, 10), #text, changes, refused)
