//! Reads the FDEs and LSDAs of new code, with no help from the checker.

use super::image::Image;
use gimli::{BaseAddresses, CieOrFde, EhFrame, EndianSlice, LittleEndian, Reader, UnwindContext, UnwindSection};
use std::ops::Range;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
const OMIT: u8 = 0xff;

#[derive(Clone, Debug, Default)]
pub struct Site {
    pub code: Range<u64>,
    pub pad: Option<u64>,
    /// Each filter, and the encodings and addresses of the types that it names.
    pub actions: Vec<(i64, Vec<(u8, u64)>)>,
    /// The addresses of its fields for the pad and the action, and of its types.
    pub fields: (u64, u64, Vec<u64>),
}

pub struct Description {
    pub code: Range<u64>,
    /// The addresses of the FDE itself.
    pub entry: Range<u64>,
    pub lsda: Option<u64>,
    pub sites: Vec<Site>,
    /// From each address on, the row and the personality routine as text.
    rows: Vec<(u64, String)>,
}

/// The row, and the call site unless an exception would end the program.
pub type State = Option<(String, Option<Site>)>;

pub fn state_at(descriptions: &[Description], address: u64) -> State {
    let description = descriptions.iter().find(|description| description.code.contains(&address))?;
    let site = description.sites.iter().find(|site| site.code.contains(&address)).cloned();
    let row = description.rows.iter().rfind(|row| row.0 <= address)?;
    Some((row.1.clone(), site.or(description.lsda.is_none().then(Site::default))))
}

pub fn descriptions(image: &Image) -> gimli::Result<Vec<Description>> {
    let place = image.extent(".eh_frame");
    let section = EhFrame::new(&image.at(place.start)[..(place.end - place.start) as usize], LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(place.start);
    let (mut entries, mut context, mut found) = (section.entries(&bases), UnwindContext::new(), Vec::new());
    while let Some(entry) = entries.next()? {
        let CieOrFde::Fde(partial) = entry else { continue };
        let fde = partial.parse(EhFrame::cie_from_offset)?;
        let (code, start) = (fde.initial_address()..fde.end_address(), place.start + fde.offset() as u64);
        if !image.is_new_code(code.start) {
            continue;
        }
        let (mut table, mut rows) = (fde.rows(&section, &bases, &mut context)?, Vec::new());
        while let Some(row) = table.next_row()? {
            let mut rules: Vec<_> = row.registers().collect();
            rules.sort_by_key(|rule| rule.0);
            rows.push((
                row.start_address(),
                format!("{:?}", (row.cfa(), rules, row.saved_args_size(), fde.personality())),
            ));
        }
        let entry = start..start + 4 + fde.entry_len() as u64;
        // A distance of zero stands for none.
        let lsda = fde.lsda().map(|lsda| lsda.pointer()).filter(|&lsda| lsda != 0 && !entry.contains(&lsda));
        let sites = lsda.map_or(Ok(Vec::new()), |lsda| sites(image, lsda, &code))?;
        found.push(Description { code, entry, lsda, sites, rows });
    }
    Ok(found)
}

fn sites(image: &Image, lsda: u64, code: &Range<u64>) -> gimli::Result<Vec<Site>> {
    let open = |address| Bytes::new(image.at(address), LittleEndian);
    let position = |reader: &Bytes| lsda + (image.at(lsda).len() - reader.len()) as u64;
    let mut reader = open(lsda);
    let [OMIT, type_encoding] = [reader.read_u8()?, reader.read_u8()?] else { return Err(gimli::Error::Io) };
    let types = if type_encoding == OMIT { 0 } else { reader.read_uleb128()? + position(&reader) };
    let encoding = reader.read_u8()?;
    let actions = reader.read_uleb128()? + position(&reader);
    let number = |reader: &mut Bytes| match encoding {
        0x01 => reader.read_uleb128(),
        0x03 => reader.read_u32().map(u64::from),
        _ => Err(gimli::Error::Io),
    };
    let type_at = |field: u64| match image.signed(field) {
        0 => (0, 0),
        value => (type_encoding, if type_encoding & 0x10 == 0 { 0 } else { field }.wrapping_add_signed(value)),
    };
    let mut sites = Vec::<Site>::new();
    while position(&reader) < actions && sites.last().is_none_or(|last| last.code.end < code.end) {
        let (start, length) = (code.start + number(&mut reader)?, number(&mut reader)?);
        let (pad_field, pad) = (position(&reader), number(&mut reader)?);
        let (pad, fields) = ((pad != 0).then(|| code.start + pad), (pad_field, position(&reader), Vec::new()));
        let mut site = Site { code: start..start + length, pad, actions: Vec::new(), fields };
        let mut next = reader.read_uleb128()?.checked_sub(1).map(|offset| actions + offset).filter(|_| pad.is_some());
        while let Some(mut record) = next.filter(|_| site.actions.len() < 100).map(open) {
            let filter = record.read_sleb128()?;
            let mut numbers = Vec::from_iter(u64::try_from(filter).ok().filter(|&number| number > 0));
            let mut allowed = open(types.wrapping_add(!filter as u64));
            while filter < 0
                && let number @ 1.. = allowed.read_uleb128()?
            {
                numbers.push(number);
            }
            let fields = numbers.iter().map(|number| types.wrapping_sub(4 * number));
            site.actions.push((filter, fields.clone().map(type_at).collect()));
            site.fields.2.extend(fields);
            let field = position(&record);
            next = Some(record.read_sleb128()?).filter(|&step| step != 0).map(|step| field.wrapping_add_signed(step));
        }
        sites.push(site);
    }
    Ok(sites)
}
